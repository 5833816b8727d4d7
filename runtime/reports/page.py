"""Reports as one self-contained page, with no script. Every name from a model or a profile goes through `escape`."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from ..cli.terminal import counted, duration, size
from ..planning import CPU, Placement
from .explanation import Report, fate, note
from .graph_drawing import ROW_HEIGHT, draw_graph
from .summaries import comparison_table, fix_table, memory_table

_NPU_COLOURS = 3


def render_html(reports: Sequence[Report]) -> str:
    """One report for each board."""
    name = escape(reports[0].name or "model")
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    comparison = f"<h2>Boards</h2>{_table(*comparison_table(reports))}" if len(reports) > 1 else ""
    sections = "".join(_section(report, number, len(reports) == 1) for number, report in enumerate(reports))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>Plan for {name}</title><style>:root{{--row:{ROW_HEIGHT}px}}{style}</style>"
        f"<body><h1>Plan for {name}</h1>{comparison}{sections}"
        "<footer>Modelled times are estimates for the emulated board, not measurements.</footer></body></html>\n"
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cells(tag: str, texts: Iterable[str]) -> str:
        classes = ({">": "figure", "=": "whole"}.get(heading[:1], "") for heading in headings)
        return "".join(f'<{tag} class="{css}">{escape(text)}</{tag}>' for css, text in zip(classes, texts, strict=True))

    head = cells("th", (heading.lstrip(">=") for heading in headings))
    return f"<table><tr>{head}</tr>{''.join('<tr>' + cells('td', row) + '</tr>' for row in rows)}</table>"


def _colour(report: Report, device: str | None) -> str:
    npus = [name for name in report.devices if name != CPU]
    return f"npu{npus.index(device) % _NPU_COLOURS}" if device in npus else "cpu"


def _section(report: Report, number: int, is_open: bool) -> str:
    plan = report.plan
    counts = ", ".join(f"{count:,} {title}" for title, count in report.counts().items() if count)
    legend = "".join(f'<span><i class="{_colour(report, name)}"></i>{escape(name)}</span>' for name in report.devices)
    parts = [
        f'<h2>{escape(report.title)} <small>{escape(report.board)}</small></h2><p class="headline">'
        f"<b>{duration(plan.modelled_us)}</b> modelled{report.verdict and ', ' + report.verdict}</p>"
        f"<p>{counted(len(plan.steps), 'step')} by the {report.strategy} partitioner. "
        f"{counted(len(plan.operations), 'operation')}: {counts}.</p>"
        f'{_totals(report, number)}<p class="legend">{legend}<small>{escape(report.accuracy)}</small></p>'
    ]
    if report.fixes:
        parts.append(f"<h3>Refusals, by the time that fixing each would save</h3>{_table(*fix_table(report))}")
    if report.memory:
        parts.append(f"<h3>Memory</h3>{_table(*memory_table(report))}")
    layers = _layers(report, number)
    parts.append(f"<details{' open' * is_open}><summary>Steps and operations</summary>{layers}</details>")
    return f"<section>{''.join(parts)}</section>"


def _totals(report: Report, number: int) -> str:
    """The plan's steps end to end, over the alternatives on the same scale."""
    plan = report.plan
    others = {"Greedy": report.greedy_us if report.strategy != "greedy" else None, "CPU alone": report.cpu_us}
    longest = max(plan.modelled_us, *(time or 0 for time in others.values())) or 1
    steps = "".join(
        f'<a class="{_colour(report, step.device)}" href="#step-{number}-{at}" '
        f'style="width:{step.modelled_us / longest:.3%}" '
        f'title="Step {at} on {escape(step.device)}: {duration(step.modelled_us)}"></a>'
        for at, step in enumerate(plan.steps)
    )
    bars = [("This plan", steps, plan.modelled_us)] + [
        (title, f'<a class="other" style="width:{time / longest:.3%}"></a>', time)
        for title, time in others.items()
        if time is not None
    ]
    rows = (
        f'<span>{title}</span><div>{bar}</div><span class="figure">{duration(time)}</span>' for title, bar, time in bars
    )
    return f'<div class="totals">{"".join(rows)}</div>'


def _layers(report: Report, number: int) -> str:
    longest = max((one.cost.microseconds for one in report.plan.operations if one.cost), default=0)
    longest_measured = max(report.measured.values(), default=0)
    lines: list[str] = []
    rows, colours = {}, {}
    for at, step in enumerate(report.plan.steps):
        colour = _colour(report, step.device)
        lines.append(
            f'<div class="step {colour}" id="step-{number}-{at}"><b>Step {at} on {escape(step.device)}</b> '
            f"{duration(step.modelled_us)} for {counted(len(step.operations), 'operation')}; "
            f"{size(step.input_bytes)} in, {size(step.output_bytes)} out</div>"
        )
        for index in step.operations:
            rows[index], colours[index] = len(lines), colour
            cells = _cells(report, report.placements[index], longest, longest_measured)
            lines.append(f'<div class="row {colour}">{"".join(cells)}</div>')
    drawing, width = draw_graph(report.graph, rows, colours, len(lines))
    headings = [
        "#",
        "Operation",
        "Output",
        "Modelled",
        "Bound",
        *["Measured on this host"] * bool(report.measured),
        "Note",
    ]
    return (
        f'<div class="layers{" measured" * bool(report.measured)}" style="--graph:{width}px">'
        f'<div class="row head">{"".join(f"<span>{heading}</span>" for heading in headings)}</div>'
        f'<div class="rows">{"".join(lines)}{drawing}</div></div>'
    )


def _cells(report: Report, placement: Placement, longest: float, longest_measured: float) -> Iterator[str]:
    cost, result, remark = placement.cost, report.results.get(placement.index), escape(note(placement))
    yield f"<span>{placement.index}</span>"
    yield f'<span title="{escape(placement.type)}">{escape(placement.type)}</span>'
    yield f'<span title="{escape(result.name)}">{result.describe()}</span>' if result else "<span></span>"
    yield _bar(cost.microseconds if cost else None, longest, "")
    yield f"<span>{escape(cost.bound) if cost and cost.microseconds else ''}</span>"
    if report.measured:
        yield _bar(report.measured_by_operation.get(placement.index), longest_measured, "other")
    yield f'<span class="{"refused" if fate(placement) == "refused" else "quiet"}" title="{remark}">{remark}</span>'


def _bar(time: float | None, longest: float, css: str) -> str:
    if time is None:
        return "<span></span>"
    bar = f'<i class="{css}" style="width:{time / (longest or 1):.1%}"></i>'
    return f'<span class="bar"><em>{duration(time)}</em><u>{bar}</u></span>'
