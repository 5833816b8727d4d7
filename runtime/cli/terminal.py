"""How commands print. Names, labels and paths come from users' files, so nothing here treats text as markup."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.status import Status
from rich.table import Table
from rich.text import Text

_HARMLESS = "\u00a0\u202f\u3000\u200c\u200d"
"""Spaces and joiners that ordinary writing needs, though Python does not call them printable."""


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c in _HARMLESS else c.encode("unicode_escape").decode() for c in str(text))


def say(line: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(line), style), soft_wrap=True)


def explain(text: str, style: str = "") -> None:
    """A sentence, wrapped between words."""
    for line in textwrap.wrap(printable(text), console().width, subsequent_indent="  ", break_on_hyphens=False):
        say(line, style)


def warn(line: str) -> None:
    say(f"nnloop: warning: {line}", "yellow", stderr=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Long cells are folded, except under a heading that starts with "=", or with ">" for figures set to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        title = heading.lstrip(">=")
        justify = "right" if heading.startswith(">") else "left"
        table.add_column(Text(printable(title)), justify=justify, no_wrap=title != heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


def print_json(value: Any) -> None:
    """JSON has no NaN or infinity: they become null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def progress_bar() -> Progress:
    """On standard error, and only if that is a terminal. It is wiped when it ends."""
    errors = console(stderr=True)
    columns = (
        BarColumn(20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # Lines printed meanwhile go above the bar, unless they are bound for a file or a pipe.
    return Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=sys.stdout.isatty()
    )


def waiting(activity: str) -> Status:
    return console(stderr=True).status(Text(activity))


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    if microseconds < 1000:
        return f"{microseconds:.1f} us" if microseconds < 100 else f"{microseconds:.0f} us"
    return f"{microseconds / 1e3:.2f} ms" if microseconds < 1e6 else f"{microseconds / 1e6:.2f} s"


def size(nbytes: float) -> str:
    for unit, amount in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= amount:
            return f"{nbytes / amount:.1f} {unit}"
    return f"{nbytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
