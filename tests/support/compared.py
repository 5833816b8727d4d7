"""A pytest plugin: a run of the whole suite fails if a .tflite operator or its type was never compared with LiteRT.

The comparisons are recorded as they happen, and travel in the tests' reports, so that parallel workers add up.
"""

from pathlib import Path

import pytest

COMPARED = set()
"""The operators, alone and with each operand's type, that the current test has compared with LiteRT."""

_PROPERTY = "compared with LiteRT"
_seen = set()


def untested(seen):
    """Each operator that the reader takes, and each type that `nnloop ops` claims for it, unless it is in `seen`."""
    from nnloop.device.cpu import CpuDevice
    from nnloop.device.operations_table import operations_table
    from nnloop.protocol.readers.tflite import BUILTINS, CUSTOMS

    names, table = set(filter(None, (*BUILTINS, *CUSTOMS))), operations_table([CpuDevice()])
    typed = {f"{name} {dtype}" for name in names & table.keys() for dtype in table[name]["cpu"].types}
    return sorted((names | typed) - seen)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item):
    if COMPARED:
        item.user_properties.append((_PROPERTY, sorted(COMPARED)))
        COMPARED.clear()


def pytest_runtest_logreport(report):
    _seen.update(*(value for name, value in report.user_properties if name == _PROPERTY))


def _ran_everything(config):
    paths = [Path(config.invocation_params.dir, argument).resolve() for argument in config.args]
    options = config.option
    narrowed = options.keyword or options.markexpr or options.deselect or options.ignore or options.collectonly
    return not (narrowed or config.getoption("lf", False)) and any(
        path in Path(__file__).resolve().parents[1:] for path in paths
    )


def pytest_sessionfinish(session, exitstatus):
    config = session.config
    if exitstatus == pytest.ExitCode.OK and not hasattr(config, "workerinput") and _ran_everything(config):
        missing = untested(_seen)
        if missing:
            config.get_terminal_writer().line(f"\nno differential test against LiteRT: {', '.join(missing)}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
