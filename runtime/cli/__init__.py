"""The command line.

To add a command, write a module with a function of the same name, whose docstring is its help, and list it in
`COMMANDS`. Take shared options from `options`, print through `terminal`, and raise `NNLoopError` or let an `OSError`
pass for a user's mistake. Import anything heavy (numpy, trio, rich, `terminal`, the rest of nnloop) inside the
function: every module listed here is loaded for `--help`.
"""

import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from .help_text import PlainCommand
from .mistakes import report_mistake

COMMANDS = (
    "demo",
    "run",
    "plan",
    "diff",
    "inspect",
    "ops",
    "profile",
    "serve",
    "stress",
    "trace",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("nnloop", version("nnloop"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run neural networks on this host's CPU and on emulated NPUs.

    New here? Try `nnloop demo`, which needs no file.
    """


def _application() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,  # rich alone takes longer to import than `--help` may
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_root,
    )
    for name in COMMANDS:
        command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=PlainCommand)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not fit the terminal's encoding
    try:
        return typer.main.get_command(_application()).main(arguments, "nnloop", standalone_mode=False) or 0
    except BaseException as error:
        return report_mistake(error)
