import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from nnloop.runtime import open_sandbox
from nnloop.runtime.preparation import cache as cache_module
from nnloop.runtime.preparation.cache import DiskCache, code_fingerprint
from support.sandbox import children, fails, first, full, is_running, scaling, until

TESTS = Path(__file__).parents[2]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNLOOP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/prepared"


def helpers():
    return children("preparation.helper")


async def needs_helper(model=None, compile="always", partition="cost", **settings):
    async with open_sandbox(["cpu"], **settings) as sandbox:
        prepared = await sandbox.prepare(model or scaling(), compile=compile, partition=partition)
        assert first(await prepared.execute([full(0)])) == 0
        return bool(helpers())


async def test_a_tiny_model_starts_no_process_and_is_not_stored(folder):
    assert not await needs_helper(compile="auto")
    assert not folder.exists()


async def test_the_cache_is_private_and_keyed_by_content_options_and_instruction_set(folder):
    assert [await needs_helper(), await needs_helper()] == [True, False]
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, entry)] == [0o700, 0o700, 0o600]
    async with open_sandbox(["cpu"]) as sandbox:
        await sandbox.prepare(scaling(), compile="always", partition="greedy")
        assert first(await (await sandbox.prepare(scaling(3), compile="always")).execute([full(1)])) == 3
        is_portable = sandbox.isa == "portable"
    assert await needs_helper(isa="portable") != is_portable
    assert len(list(folder.iterdir())) == 4 - is_portable


async def test_a_corrupt_entry_or_an_unusable_folder_costs_only_a_recompile(folder, monkeypatch):
    await needs_helper()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + b"corrupted")
    assert [await needs_helper(), await needs_helper()] == [True, False]
    monkeypatch.setenv("NNLOOP_CACHE_DIR", str(entry / "under-a-file"))
    assert await needs_helper()


def test_an_entry_is_read_only_if_whole_its_own_and_closed_to_others(folder):
    cache = DiskCache(folder)
    cache.put("key", b"content")
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for length in range(len(whole)):
        entry.write_bytes(whole[:length])
        assert cache.get("key") is None
    entry.write_bytes(whole)
    cache.put("other", b"")
    (other,) = set(folder.iterdir()) - {entry}
    other.write_bytes(whole)
    assert (cache.get("key"), cache.get("other")) == (b"content", None)
    entry.chmod(0o666)
    assert cache.get("key") is None


def test_the_cache_drops_what_was_least_recently_used(folder):
    cache, known = DiskCache(folder, max_bytes=3500), set()
    for age, key in enumerate("abc"):
        cache.put(key, bytes(1000))
        (entry,) = set(folder.iterdir()) - known
        os.utime(entry, (age, age))
        known.add(entry)
    cache.get("a")
    cache.put("d", bytes(1000))
    cache.put("too large", bytes(4000))
    assert [key for key in ("a", "b", "c", "d", "too large") if cache.get(key)] == ["a", "c", "d"]


def test_an_edit_to_our_source_changes_the_fingerprint(tmp_path, monkeypatch):
    (tmp_path / "device").mkdir()
    monkeypatch.setattr(cache_module, "__file__", str(tmp_path / "runtime/preparation/cache.py"))
    fingerprints = set()
    for text in ("x = 1", "x = 2"):
        (tmp_path / "device/kernel.py").write_text(text)
        fingerprints.add(code_fingerprint.__wrapped__())
    assert len(fingerprints) == 2


APPLICATION = f"""
import sys
sys.path.append(sys.path.pop(0))  # the application keeps clear of its own numpy.py
sys.path.append({str(TESTS)!r})
from nnloop.runtime.blocking import open_sandbox
from support.sandbox import children, first, full, scaling

print("started")
with open_sandbox(sys.argv[1:]) as sandbox:
    model = sandbox.prepare(scaling(), partition="greedy", compile="always")
    print(first(model.execute([full(2)])), len(children("preparation.helper")))
"""


def test_an_unguarded_script_beside_its_own_modules_shares_the_cache_between_runs(folder, tmp_path):
    (tmp_path / "application.py").write_text(APPLICATION)
    for name in ("numpy", "device", "runtime", "llvmlite"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")

    def run(seed, *devices):
        command, environment = [sys.executable, "application.py", *devices], {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120).split()

    assert run("1", "vsi-npu", "ethos-u55-128", "cpu") == ["started", "4.0", "1"]
    assert run("2", "vsi-npu", "ethos-u55-128", "cpu") == ["started", "4.0", "0"]
    assert run("2", "cpu") == ["started", "4.0", "1"]


class Unread:
    """A model whose reading, in the helper, runs a statement."""

    def __init__(self, statement):
        self.statement = statement
        self.padding = bytes(100_000)

    def __reduce__(self):
        return exec, (self.statement, {"padding": self.padding})

    def read(self):
        raise AssertionError("this process must not read it")


async def test_a_helper_that_dies_gives_an_error_and_one_that_is_not_wanted_is_stopped(folder):
    async with open_sandbox(["cpu"]) as sandbox:
        with fails("GENERAL_FAILURE", "preparing the model", "signal 9"):
            await sandbox.prepare(Unread("import os; os.kill(os.getpid(), 9)"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sandbox.prepare, Unread("import time; time.sleep(100)"))
            await until(helpers)
            (stuck,) = helpers()
            await sandbox.prepare(scaling(2), compile="always")
            nursery.cancel_scope.cancel()
        assert not is_running(stuck)
        (idle,) = helpers()
        os.kill(idle, signal.SIGKILL)
        assert first(await (await sandbox.prepare(scaling(3), compile="always")).execute([full(1)])) == 3
