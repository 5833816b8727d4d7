"""The one place where a user's mistake becomes one line on standard error and an exit status."""

import sys

import typer

FAILED = 1
INTERRUPTED = 130


def report_mistake(error: BaseException) -> int:
    """Print the line and give the status. Anything that is not the user's doing is raised again."""
    from ...protocol.status import NNLoopError
    from .terminal import printable

    while isinstance(error, BaseExceptionGroup):  # trio's nurseries wrap what passes through them
        error = error.exceptions[0]
    status = FAILED
    match error:
        case KeyboardInterrupt() | typer.Abort():
            return INTERRUPTED
        case typer.Exit():
            return error.exit_code
        case typer.TyperException():
            line, status = error.format_message(), error.exit_code
            if context := getattr(error, "ctx", None):
                line = f"{line.rstrip('.')} (see `{context.command_path} --help`)"
        case NNLoopError():
            line = f"{error.message} [{error.status.name}]"
        case OSError(filename=str() as path, strerror=str() as reason):
            line = f"{path}: {reason}"
        case OSError():
            line = str(error)
        case _:
            raise error
    print("nnloop: error:", printable(" ".join(line.split())), file=sys.stderr)
    return status
