"""NNAPI conformance, through the SandBox. `make vectors` forces compilation for every case, not only a sample."""

import os
import random

import numpy as np
import pytest

from nnloop.protocol import ErrorStatus, NNLoopError, connect
from nnloop.protocol.readers.nnapi import READERS
from nnloop.runtime import open_sandbox
from support.data import needs_data
from support.serving import serving
from support.vectors import (
    CASE_COUNT,
    FILES,
    answer_in_process,
    answer_in_sandbox,
    arrays_of,
    fault_in,
    load,
    with_dynamic_outputs,
    with_signed_types,
)

pytestmark = needs_data

SHARDS = 8
"""Each has a SandBox of its own, so that test workers can share them out."""
COMPILED_SHARE = float(os.environ.get("NNLOOP_COMPILED_VECTORS", "0.04"))

every_shard = pytest.mark.parametrize("shard", range(SHARDS))
every_device_choice = pytest.mark.parametrize("devices", [["cpu"], ["vsi-npu", "cpu"]], ids="+".join)


def cases_in(shard):
    return [case for file in FILES[shard::SHARDS] for case in load(file)]


async def assert_all_pass(cases, devices, **settings):
    async with open_sandbox(devices=devices, fallback=False, cache=False) as sandbox:
        faults = [
            fault_in(case, await answer_in_sandbox(sandbox, case, partition="greedy", **settings)) for case in cases
        ]
        first = sandbox.stats()["devices"][0]
    assert not any(faults), "\n".join(filter(None, faults))
    assert (first["name"], first["restarts"]) == (devices[0], 0)
    return first["executed"]


def test_the_suite_is_whole_and_covers_every_operation():
    cases = [case for shard in range(SHARDS) for case in cases_in(shard)]
    types = {op["type"] for case in cases for subgraph in case["model"]["subgraphs"] for op in subgraph["operations"]}
    assert len(cases) == CASE_COUNT
    assert types == set(READERS) and len(types) == 106


@every_shard
@every_device_choice
async def test_vectors(shard, devices):
    assert await assert_all_pass(cases_in(shard), devices) > 100


@every_shard
@every_device_choice
async def test_vectors_with_compilation_forced(shard, devices):
    cases = cases_in(shard)
    sample = random.Random(f"{shard} {devices}").sample(cases, round(COMPILED_SHARE * len(cases)))
    assert await assert_all_pass(sample, devices, compile="always")


async def test_a_case_of_each_file_over_a_socket():
    cases = [random.Random(file).choice(load(file)) for file in FILES]
    async with serving() as server, connect(server.address) as client:
        faults = [fault_in(case, await answer_in_sandbox(client, case)) for case in cases]
    assert not any(faults), "\n".join(filter(None, faults))


@pytest.mark.parametrize(("replay", "least"), [(with_dynamic_outputs, 7700), (with_signed_types, 700)])
def test_replays(replay, least):
    faults = [
        fault_in(case, answer_in_process(case)) for file in FILES for case in filter(None, map(replay, load(file)))
    ]
    assert not any(faults), "\n".join(filter(None, faults))
    assert len(faults) > least


@pytest.mark.parametrize(
    ("file", "passing", "failing"),
    [("V1_0/mul", 5e-6, 1e-4), ("V1_3/concat_quant8_signed", 1, 2), ("V1_2/argmax_1", 0, 1)],
)
def test_the_judge_notices_a_wrong_answer(file, passing, failing):
    case = load(file)[0]
    (expected,) = arrays_of(case, "outputs")
    assert fault_in(case, [(expected + np.array(passing)).astype(expected.dtype)]) is None
    for wrong in ((expected + np.array(failing)).astype(expected.dtype), expected[None], expected.astype(np.float64)):
        assert fault_in(case, [wrong])
    assert fault_in(case, NNLoopError(ErrorStatus.INVALID_ARGUMENT, "refused"))
    assert fault_in(case | {"expect_failure": True}, [expected])
