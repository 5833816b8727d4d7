"""Profiles: an NPU and its board, as data. The classes here are the file format."""

import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from ...protocol.status import NNLoopError, invalid
from .board import BoardCpu
from .ethos.hardware import EthosU
from .rules import Support
from .schema import Count, Microseconds, hint, mistake, read
from .vip import Vip

FORMAT = 1
MAX_PROFILE_BYTES = 2**20

_FOLDER = Path(__file__).with_name("profiles")
BUILTIN_PROFILES = ("vsi-npu", "vsi-npu-android", "ethos-u65-256", "ethos-u55-128")


@frozen
class Driver:
    """What a step costs around its operations."""

    step_overhead_us: Microseconds
    copy_bytes_per_us: float


@frozen
class Capacity:
    """What a model must fit in, with 0 for a memory that the board does not have."""

    sram_kib: Count = 0
    flash_kib: Count = 0
    dram_kib: Count = 0


@frozen
class Profile:
    format: Literal[1]
    name: str
    architecture: Literal["vip", "ethos-u"]
    driver: Driver
    npu: Any
    """A `Vip` or an `EthosU`, as `architecture` says."""
    cpu: BoardCpu
    support: Support
    memory: Capacity = Capacity()
    description: str = ""
    accuracy: str = "This profile's times have not been checked against outside figures."
    """A sentence for reports."""


def load_profile(source: str | os.PathLike[str]) -> Profile:
    """A built-in profile by name, or a user's own by the path of its TOML file."""
    if source in BUILTIN_PROFILES:
        return _builtin(source)
    path = Path(source)
    if isinstance(source, str) and path.suffix.lower() != ".toml" and not os.path.isfile(source):
        raise invalid(
            f"no device is named {source!r}; {hint(source, ('cpu', *BUILTIN_PROFILES))} (or give a .toml file)"
        )
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PROFILE_BYTES + 1)
        if len(content) > MAX_PROFILE_BYTES:
            raise invalid(f"the file is larger than the limit of {MAX_PROFILE_BYTES:,} bytes")
        table = tomllib.loads(content.decode("utf-8-sig"))
        profile = _profile(_extended({"name": re.sub(r"[^\w.+-]+", "-", path.stem), **table}))
        profile.support.check()
        return profile
    except NNLoopError as error:
        problem = error.message
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError:
        problem = "the file must be saved as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"not valid TOML: {error}"
    raise invalid(f"profile {path}: {problem}")


@cache
def _builtin(name: str) -> Profile:
    return _profile(_builtin_table(name))


def _builtin_table(name: str) -> dict[str, Any]:
    return _extended(tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8")))


def _extended(table: dict[str, Any]) -> dict[str, Any]:
    """The table over the one that it extends. Sections merge key by key; any other value replaces the base's."""
    if table.get("format") != FORMAT:
        found = repr(table["format"]) if "format" in table else "none"
        raise mistake("format", f"this version of nnloop reads `format = {FORMAT}`, got {found}")
    if "extends" not in table:
        return table
    base = table.pop("extends")
    if base not in BUILTIN_PROFILES:
        raise mistake("extends", f"{base!r} is not a built-in profile; {hint(str(base), BUILTIN_PROFILES)}")
    inherited = {key: value for key, value in _builtin_table(base).items() if key != "accuracy"}
    return _merged(inherited | {"description": f"Based on {base}"}, table)


def _merged(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    return own


def _profile(table: dict[str, Any]) -> Profile:
    profile: Profile = read(Profile, table)
    if profile.name == "cpu" or not re.fullmatch(r"[\w.+-]{1,40}", profile.name):
        raise mistake("name", f'expected up to 40 letters, digits and ".+-_", but not "cpu"; got {profile.name!r}')
    return evolve(profile, npu=read(Vip if profile.architecture == "vip" else EthosU, profile.npu, "npu"))
