import itertools
import sys

import numpy as np
import pytest
from attrs import evolve

from nnloop.device import Cost, Refusal
from nnloop.device.cpu import CpuDevice
from nnloop.device.lowering import evaluate, specialize
from nnloop.device.npu import BUILTIN_PROFILES, resolve_devices
from nnloop.protocol import Model, NNLoopError
from nnloop.protocol.graph import State
from nnloop.protocol.operations.binary import Add, Mul, Sub
from nnloop.protocol.operations.movement import Split
from nnloop.protocol.operations.unary import Relu
from nnloop.runtime.planning import partition, step_model
from support.data import needs_data, zoo_expected, zoo_path
from support.planning import UNIT, Layers, plan_for, run_plan


class Scripted(CpuDevice):
    """Takes the time that it is told for each operation, and refuses where that is None."""

    def __init__(self, name, times, overhead=0.0, copy_us=0.0):
        self.name, self.times, self.step_overhead_us, self.copy_us = name, times, overhead, copy_us

    def refusal(self, node):
        return Refusal("scripted") if self.times[node.operation.index] is None else None

    def cost(self, node):
        return Cost(self.times[node.operation.index])

    def transfer_us(self, nbytes):
        return self.copy_us


def random_graph(rng, size):
    """Branches, joins, repeated operands, constants, and outputs that are also read inside or listed twice."""
    builder = Layers()
    pool = [builder.image(2, 4) for _ in range(rng.integers(1, 4))]
    constant = builder.constant(rng.integers(-50, 50, (1, 2, 2, 4), np.int8), UNIT)
    for _ in range(size):
        a, b = (int(rng.choice([*pool[-5:], constant])) for _ in range(2))
        kind = (Add(), Sub(), Mul(), None)[rng.integers(4)]
        pool.append(builder.apply(kind, a, b) if kind else builder.apply(Relu(), a))
    return builder.build(*pool[-2:], *map(int, rng.choice(pool, 3)))


def random_devices(rng, size):
    def npu(name):
        times = [None if rng.random() < 0.3 else rng.exponential(4) for _ in range(size)]
        return Scripted(name, times, rng.exponential(8), rng.exponential(1))

    return [*map(npu, ("first", "second")[: rng.integers(1, 3)]), Scripted("cpu", rng.exponential(10, size))]


def chain(length):
    builder = Layers()
    x = builder.image(2, 4)
    for _ in range(length):
        x = builder.apply(Relu(), x)
    return builder.build(x)


def placed(plan):
    return [(step.device, list(step.operations)) for step in plan.steps]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_random_refusals(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 40))
    model, devices = random_graph(rng, size), random_devices(rng, size)
    inputs = [rng.integers(-128, 128, (1, 2, 2, 4), np.int8) for _ in model.main.inputs]
    expected, specialised = evaluate(model, inputs), specialize(model)
    alone = partition(specialised, devices[-1:]).modelled_us
    for limit in (None, int(rng.integers(4))):
        plans = {name: partition(specialised, devices, name, limit, source=model) for name in ("cost", "greedy")}
        assert plans["cost"].modelled_us <= min(plans["greedy"].modelled_us, alone) + 1e-9
        for plan in plans.values():
            assert all(earlier < number for number, step in enumerate(plan.steps) for earlier in step.after)
            assert limit is None or sum(step.device != "cpu" for step in plan.steps) <= limit
            assert [one.index for one in plan.operations] == list(range(size))
            in_steps = sorted((index, step.device) for step in plan.steps for index in step.operations)
            assert in_steps == [(one.index, one.device) for one in plan.operations if one.device]
            assert np.isfinite(plan.modelled_us)  # a refused operation takes for ever
            np.testing.assert_equal(run_plan(specialised, plan, devices, inputs), expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_gets_the_best_of_all_splits(seed):
    rng = np.random.default_rng(seed)
    devices = random_devices(rng, 7)

    def total(choice):
        times = [device.times[at] for at, device in enumerate(choice)]
        steps = sum(device.step_overhead_us + 2 * device.copy_us for device, _ in itertools.groupby(choice))
        return np.inf if None in times else sum(times) + steps

    best = min(map(total, itertools.product(devices, repeat=7)))
    assert partition(chain(7), devices).modelled_us == pytest.approx(best)


@pytest.mark.parametrize("profile", ["vsi-npu", "ethos-u65-256"])
def test_small_convolutions_between_refused_operations_stay_on_the_cpu(profile):
    builder = Layers()
    x = builder.image(4, 8)
    for _ in range(20):
        x = builder.refused(builder.conv(x, 8))
    model = builder.build(x)
    plan, greedy = plan_for(model, profile, "cpu"), plan_for(model, profile, "cpu", strategy="greedy")
    assert placed(plan) == [("cpu", list(range(40)))]
    assert {one.reason for one in plan.operations[::2]} == {"supported but not worth it"}
    assert all(one.reason.startswith(f"refused by {profile}") and not one.supported for one in plan.operations[1::2])
    assert len(greedy.steps) == 40 and greedy.modelled_us > plan.modelled_us


@pytest.mark.parametrize("strategy", ["cost", "greedy"])
def test_with_one_partition_a_heavy_convolution_beats_many_cheap_operations(strategy):
    builder = Layers()
    x = builder.image(56, 32)
    for _ in range(30):
        x = builder.apply(Add(), x, x)
    model = builder.build(builder.conv(builder.refused(x), 256))
    assert placed(plan_for(model, strategy=strategy)) == [
        ("vsi-npu", list(range(30))),
        ("cpu", [30]),
        ("vsi-npu", [31]),
    ]
    limited = plan_for(model, strategy=strategy, max_partitions=1)
    assert placed(limited) == [("cpu", list(range(31))), ("vsi-npu", [31])]
    assert "max_partitions 1" in limited.operations[0].reason


@pytest.mark.parametrize("strategy", ["cost", "greedy"])
@pytest.mark.parametrize("stem", [None, "npu", "cpu"])
@pytest.mark.parametrize("join", ["npu", "cpu"])
def test_independent_branches_are_steps_that_do_not_wait_for_each_other(strategy, stem, join):
    builder = Layers()
    x = builder.image(2, 4)
    x = builder.apply(Relu(), x) if stem else x
    model = builder.build(builder.apply(Add(), builder.apply(Relu(), x), builder.apply(Relu(), x)))
    homes = [home for home in (stem, "npu", "cpu", join) if home]
    npu = Scripted("npu", [500 if home == "npu" else None for home in homes], overhead=20)
    steps = partition(model, [npu, Scripted("cpu", [2000] * 4)], strategy).steps
    left, right = (next(at for at, step in enumerate(steps) if len(homes) - back in step.operations) for back in (3, 2))
    assert (steps[left].device, steps[right].device) == ("npu", "cpu")
    assert left not in steps[right].after and right not in steps[left].after


def test_greedy_offers_each_operation_to_the_npus_in_order():
    devices = [Scripted("cpu", [1] * 3), Scripted("first", [9, None, None]), Scripted("second", [1, 9, None])]
    plan = partition(chain(3), devices, "greedy")
    assert placed(plan) == [("first", [0]), ("second", [1]), ("cpu", [2])]
    assert plan.operations[2].reason == "refused by first: scripted; second: scripted"


def test_the_work_is_near_linear_at_5000_operations():
    def calls(size):
        model, devices = random_graph(np.random.default_rng(0), size), random_devices(np.random.default_rng(0), size)
        counter = itertools.count()
        sys.setprofile(lambda *_: next(counter))
        try:
            plan = partition(model, devices, max_partitions=size // 10)
        finally:
            sys.setprofile(None)
        assert len(plan.operations) == size
        return next(counter)

    assert calls(5000) < 13 * calls(500)


def test_strict_mode_and_a_missing_cpu_name_the_operations():
    builder = Layers()
    heavy = builder.conv(builder.image(56, 32), 64)
    assert placed(plan_for(builder.build(heavy), strict=True)) == [("vsi-npu", [0])]
    model = builder.build(builder.refused(heavy))
    with pytest.raises(NNLoopError, match=r"strict mode.*operation 1 \(CHANNEL_SHUFFLE\).*refused by vsi-npu"):
        plan_for(model, strict=True)
    with pytest.raises(NNLoopError, match=r'operation 1 \(CHANNEL_SHUFFLE\).*add "cpu"'):
        plan_for(model, "vsi-npu")


@pytest.mark.parametrize("settings", [{"strategy": "best"}, {"max_partitions": -1}, {"max_partitions": "2"}])
def test_wrong_settings_are_refused(settings):
    with pytest.raises(NNLoopError, match=r"INVALID_ARGUMENT: (max_)?partition"):
        plan_for(chain(1), **settings)


def test_folded_operations_are_supported_and_have_no_device():
    builder = Layers()
    folded = builder.refused(builder.constant(np.ones((1, 2, 2, 4), np.int8), UNIT))
    described = plan_for(builder.build(builder.apply(Add(), builder.image(2, 4), folded)), strategy="greedy").to_json()
    fields = [
        [one[key] for key in ("index", "type", "device", "supported", "reason")] for one in described["operations"]
    ]
    assert fields == [[0, "CHANNEL_SHUFFLE", None, True, None], [1, "ADD", "vsi-npu", True, None]]
    assert [(step["device"], step["operations"]) for step in described["steps"]] == [("vsi-npu", [1])]
    assert described["modelled_us"] == described["steps"][0]["modelled_us"] > 0


def test_unknown_shapes_stay_on_the_cpu():
    builder = Layers()
    model = builder.build(builder.apply(Relu(), builder.input(np.int8, (-1, 4), UNIT)))
    (placement,) = plan_for(model, strategy="greedy").operations
    assert placement.device == "cpu" and "known only at run time" in placement.reason


def test_state_goes_in_and_out_of_steps():
    builder = Layers()
    x, total = builder.image(2, 4), builder.image(2, 4)
    following = builder.apply(Add(), x, total)
    initial = builder.constant(np.zeros((1, 2, 2, 4), np.int8), UNIT)
    graph = evolve(builder.subgraph(builder.refused(x)), inputs=(x,), state=(State(total, following, initial),))
    on_npu = next(step for step in plan_for(Model((graph,)), strategy="greedy").steps if step.device != "cpu")
    assert (on_npu.inputs, on_npu.outputs, on_npu.input_bytes) == ((x, total), (following,), 32)


def test_a_step_model_has_only_its_own_tensors():
    builder = Layers()
    halves = [evolve(builder.tensors[builder.image(2, 4)], ranked=False)] * 2
    used, _ = builder.apply_many(Split(axis=3), [builder.conv(0, 8)], halves)
    model = builder.build(builder.conv(builder.refused(used), 6))
    parts = [step_model(model, step).main for step in plan_for(model, strategy="greedy").steps]
    assert [(len(part.tensors), len(part.inputs), len(part.outputs)) for part in parts] == [
        (5, 1, 1),
        (2, 1, 1),
        (3, 1, 1),
    ]


@needs_data
@pytest.mark.parametrize("profile", BUILTIN_PROFILES)
@pytest.mark.parametrize("name", ["dperson_shufflenetv2", "kws_ref_model", "okay_nabu"])
def test_integer_outputs_are_the_same_for_every_profile_and_partition(profile, name):
    inputs, expected = zoo_expected(name)
    model = Model.from_tflite(zoo_path(name).read_bytes())
    specialised, devices = specialize(model), resolve_devices([profile, "cpu"])
    state = [specialised.main.tensors[state.initial].value for state in specialised.main.state]
    for strategy in ("cost", "greedy"):
        plan = partition(specialised, devices, strategy, source=model)
        np.testing.assert_equal(run_plan(specialised, plan, devices, inputs + state)[: len(expected)], expected)
