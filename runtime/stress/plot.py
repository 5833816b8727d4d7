"""A run as one SVG picture: throughput, latency and memory against time."""

import math
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

_WIDTH, _LEFT, _RIGHT = 900, 70, 30
_PANEL, _TOP, _CHART = 200, 70, 130
_COLOURS = ("#1f6fb2", "#d1600f", "#5b8c3a")

# Each panel's title and divisor, and its series: a sample's key, and the name in the legend.
_PANELS = (
    ("Results a second", 1, {"throughput": "OK"}),
    ("Latency, ms", 1e3, {"p50_us": "p50", "p99_us": "p99"}),
    ("Memory, MiB", 2**20, {"memory": "SandBox", "children_memory": "its children", "own_memory": "stress tool"}),
)


def _ticks(largest: float) -> list[float]:
    """Round values from zero to at least `largest`."""
    largest = largest or 1
    magnitude = 10 ** math.floor(math.log10(largest / 4))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 4 >= largest)
    return [step * count for count in range(math.ceil(largest / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#333", size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{colour}" font-size="{size}">{escape(text)}</text>'


def _panel(top: int, title: str, series: dict[str, list[tuple[float, float]]], seconds: Sequence[float]) -> list[str]:
    levels = _ticks(max((value for points in series.values() for _, value in points), default=0))

    def place(time: float, value: float) -> tuple[float, float]:
        across = _LEFT + time / seconds[-1] * (_WIDTH - _LEFT - _RIGHT)
        return round(across, 1), round(top + _CHART * (1 - value / levels[-1]), 1)

    parts = [_text(_LEFT, top - 12, title, size=14)]
    for level in levels:
        _, y = place(0, level)
        parts.append(f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, y + 4, f"{level:,g}", "end"))
    parts += [_text(place(time, 0)[0], top + _CHART + 18, f"{time:g} s", "middle") for time in seconds]
    for position, ((name, points), colour) in enumerate(zip(series.items(), _COLOURS, strict=False)):
        line = " ".join("{},{}".format(*place(*point)) for point in points[:1] + points)  # one point makes a dot
        parts.append(
            f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round"/>'
        )
        parts.append(_text(_WIDTH - _RIGHT - 90 * (len(series) - 1 - position), top - 12, name, "end", colour))
    return parts


def render_plot(report: dict[str, Any]) -> str:
    """`report` is `Report.to_json()`."""
    height = _TOP + _PANEL * len(_PANELS) - 30
    heading = "{sent:,} requests: {wrong:,} wrong, {lost:,} lost, {duplicate:,} duplicate".format_map(report)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 28, heading, size=16),
    ]
    for position, (title, divisor, names) in enumerate(_PANELS):
        series = {
            name: points
            for key, name in names.items()
            if (
                points := [
                    (each["seconds"], each[key] / divisor) for each in report["samples"] if each[key] is not None
                ]
            )
        }
        parts += _panel(_TOP + _PANEL * position, title, series, _ticks(report["seconds"]))
    return "\n".join([*parts, "</svg>\n"])
