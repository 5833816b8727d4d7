"""One request on the terminal: how its inputs were made, what came out, and where the time went."""

from collections.abc import Sequence

from ...protocol.results import StepDone, TensorInfo, Timing
from ..media.findings import Findings, Score, Summary
from ..media.inputs import Source
from ..media.values import Loaded
from .terminal import duration, explain, print_table, say


def _name(score: Score) -> str:
    return score.label or f"class {score.index}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def print_preparation(tensors: Sequence[TensorInfo], sources: Sequence[Source], loaded: Sequence[Loaded]) -> None:
    for tensor, source, each in zip(tensors, sources, loaded, strict=True):
        explain(f"{source.name if source else 'random data'} -> {tensor.name}: {', '.join(each.steps)}")
    say()


def _print_scores(output: Summary, scores: Sequence[Score], heading: str, form: str, alone: bool) -> None:
    if not alone:
        say(output.name, "bold")
    labelled = any(score.label for score in scores)
    rows = [[format(score.score, form), score.index, *[score.label or ""] * labelled] for score in scores]
    print_table([f">{heading}", ">Class", *["Label"] * labelled], rows)
    say()


def _print_summaries(outputs: Sequence[Summary]) -> None:
    rows = [
        (each.name, f"{each.dtype}{each.shape}", *map(_figure, (each.min, each.mean, each.max)), each.argmax)
        for each in outputs
    ]
    print_table(["Output", "=Type", ">Min", ">Mean", ">Max", ">Argmax"], rows)
    for each in outputs:
        if each.values and len(each.values) > 1:
            explain(f"{each.name} = {' '.join(map(_figure, each.values))}")
    say()


def print_findings(findings: Findings) -> None:
    if findings.detections is not None:
        rows = [
            (f"{each.score:.3f}", _name(each), *(f"{side:.3f}" for side in each.box)) for each in findings.detections
        ]
        if rows:
            print_table([">Score", "Object", ">Top", ">Left", ">Bottom", ">Right"], rows)
        else:
            say("Nothing was detected; a lower --min-score may show something.")
        say()
        return
    alone = len(findings.outputs) == 1
    for output in findings.outputs:
        if output.classes:
            _print_scores(output, output.classes, "Score", ".3f", alone)
        elif output.segments:
            _print_scores(output, output.segments, "Pixels", ".1%", alone)
    if others := [output for output in findings.outputs if not output.classes and not output.segments]:
        _print_summaries(others)


def headline(findings: Findings) -> str:
    """The findings in a few words."""
    if findings.detections is not None:
        return ", ".join(f"{_name(each)} {each.score:.2f}" for each in findings.detections) or "nothing detected"
    for output in findings.outputs:
        if output.classes:
            return f"{output.classes[0].score:.3f}  {_name(output.classes[0])}"
        if output.segments:
            return ", ".join(f"{_name(each)} {each.score:.0%}" for each in output.segments)
    return "; ".join(f"min {_figure(each.min)}, max {_figure(each.max)} at {each.argmax}" for each in findings.outputs)


def print_timing(timing: Timing) -> None:
    def times(of: StepDone | Timing) -> list[str]:
        return [*map(duration, (of.time_on_device_us, of.time_in_driver_us, of.queued_us, of.modelled_us))]

    rows = [
        [step.index, f"{step.device} (for {step.fallback_from})" if step.fallback_from else step.device, *times(step)]
        for step in timing.steps
    ]
    if len(rows) > 1:
        rows.append(["all", "", *times(timing)])
    print_table([">Step", "Device", ">Time on device", ">Time in driver", ">Queued", ">Modelled"], rows)
    explain(f"Answered in {duration(timing.total_us)} on this host. Modelled times are for the emulated board.", "dim")
