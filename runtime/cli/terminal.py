"""How commands print. Names, labels and paths come from users' files, so nothing here treats text as markup."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def say(line: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(line), style), soft_wrap=True)


def warn(line: str) -> None:
    say(f"nnloop: warning: {line}", "yellow", stderr=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" is of a column of figures: it is set to the right and never folded."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        figures = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if figures else "left", no_wrap=figures, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def duration(microseconds: float) -> str:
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
