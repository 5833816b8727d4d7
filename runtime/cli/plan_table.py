"""A plan's report in the terminal."""

from collections.abc import Iterator, Sequence

from ..planning import Placement
from ..planning.partitioner import VARIABLES
from ..reports import Report
from ..reports.explanation import note
from ..reports.summaries import comparison_table, fix_table, index_runs, memory_table
from .terminal import counted, duration, explain, print_table, say, size


def print_report(report: Report, operations: bool = True) -> None:
    """The verdict comes last, where the terminal stops scrolling."""
    plan = report.plan
    explain(f"{report.name or 'The model'} on {', '.join(report.devices)}", "bold")
    explain(report.board, "dim")
    if operations:
        say()
        headings = [">#", "Type", "=Device", ">Modelled", *[">Measured"] * bool(report.measured), "=Bound", "Note"]
        shown = (one for one in plan.operations if one.device and one.refusal != VARIABLES)
        print_table(headings, (list(_cells(report, placement)) for placement in shown))
    say()
    print_table(
        [">Step", "=Device", "Operations", ">Bytes in", ">Bytes out", ">Modelled"],
        (
            [
                at,
                step.device,
                index_runs(step.operations),
                *map(size, (step.input_bytes, step.output_bytes)),
                duration(step.modelled_us),
            ]
            for at, step in enumerate(plan.steps)
        ),
    )
    if on_variables := [one.index for one in plan.operations if one.refusal == VARIABLES]:
        explain(f"Operations on variables ({index_runs(on_variables)}) take no time: the host keeps the state.")
    _print_fixes(report, "Refusals, by the time that fixing each would save")
    if report.memory:
        say()
        print_table(*memory_table(report))
    say()
    say(f"{counted(len(plan.operations), 'operation')} in {counted(len(plan.steps), 'step')}")
    for title, count in report.counts().items():
        if count:
            say(f"{count:6,} {title}")
    explain(f"Modelled: {duration(plan.modelled_us)}{report.verdict and ', ' + report.verdict}.", "bold")
    alternatives = {
        "CPU alone": report.cpu_us,
        "Greedy split": report.greedy_us if report.strategy != "greedy" else None,
    }
    explain(" ".join(f"{title}: {duration(time)}." for title, time in alternatives.items() if time is not None))
    explain(report.accuracy, "dim")


def print_comparison(reports: Sequence[Report]) -> None:
    explain(f"{reports[0].name} on {counted(len(reports), 'board')}", "bold")
    for report in reports:
        _print_fixes(report, f"The costliest refusals of {report.title}", most=3)
    say()
    print_table(*comparison_table(reports))


def _print_fixes(report: Report, heading: str, most: int | None = None) -> None:
    if report.fixes:
        say()
        say(heading, "bold")
        headings, rows = fix_table(report)
        print_table(headings, rows[:most])


def _cells(report: Report, placement: Placement) -> Iterator[object]:
    cost = placement.cost
    yield from (placement.index, placement.type, placement.device, duration(cost.microseconds) if cost else "")
    if report.measured:
        measured = report.measured_by_operation.get(placement.index)
        yield "" if measured is None else duration(measured)
    yield cost.bound if cost and cost.microseconds else ""
    # The values are in the table of refusals, which has room for them.
    remark = f"refused: {placement.refusal.rule}" if placement.refusal else note(placement)
    yield remark.removeprefix("supported but ")
