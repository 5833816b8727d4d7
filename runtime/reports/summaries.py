"""The small tables that the terminal and the page share, as headings and rows of text.

A heading that starts with ">" is of figures, and one that starts with "=" is of text that must not be folded.
"""

from collections.abc import Sequence
from itertools import groupby

from ..cli.terminal import duration, size
from .explanation import Report

Table = tuple[list[str], list[list[str]]]

_MOST_RUNS = 4


def index_runs(indexes: Sequence[int]) -> str:
    """Such as "0-3, 7, 9-12 and 40 more"."""
    runs = [
        [index for _, index in run] for _, run in groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0])
    ]
    most = _MOST_RUNS + (len(runs) == _MOST_RUNS + 1)
    shown = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most])
    rest = sum(map(len, runs[most:]))
    return f"{shown} and {rest} more" if rest else shown


def fix_table(report: Report) -> Table:
    rows = [[duration(fix.saves_us), fix.type, str(fix.refusal), index_runs(fix.operations)] for fix in report.fixes]
    return [">Saves", "=Type", "Rule: actual, allowed", "Operations"], rows


def memory_table(report: Report) -> Table:
    rows = [
        [use.memory, use.holds, size(use.needed_bytes), size(use.available_bytes), use.verdict] for use in report.memory
    ]
    return ["Memory", "Holds", ">At most", ">Board has", "Verdict"], rows


def comparison_table(reports: Sequence[Report]) -> Table:
    def row(report: Report) -> list[str]:
        counts = report.counts()
        times = duration(report.plan.modelled_us), duration(report.cpu_us)
        amounts = report.partitions, counts["on an NPU"], counts["refused"]
        return [report.title, *times, *map(str, amounts), "yes" if report.fits else "no"]

    return ["Board", ">Modelled", ">CPU alone", ">Partitions", ">On NPU", ">Refused", "Fits"], list(map(row, reports))
