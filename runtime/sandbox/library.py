"""Preparing models, sharing the identical ones, and loading their steps into the actors."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

import trio
from attrs import evolve

from ...device import CompileOptions, Executable, RunControl
from ...device.contract import CustomFunction
from ...protocol.graph import UNKNOWN, Array
from ...protocol.limits import within
from ...protocol.results import TensorInfo
from ...protocol.status import ErrorStatus, NNLoopError
from ..actors import Actor, LoadedStep
from ..planning import CPU, Plan
from ..preparation import CompiledStep, InputSpecs, Prepared, Recipe
from ..preparation.preparer import Preparer
from .forms import Form, Network
from .settings import Limits

log = logging.getLogger("nnloop")

_QUICK_BYTES = 1 << 20
"""A step that takes in more than this spends too long on copying to run on the loop."""


class Library:
    def __init__(
        self,
        actors: Mapping[str, Actor],
        preparer: Preparer,
        custom: Mapping[str, CustomFunction],
        limits: Limits,
        fallback: bool,
        paced: bool,
    ) -> None:
        self.preparer = preparer
        self.custom = custom
        self.spare_actor = actors.get(CPU) if fallback else None
        self._actors = actors
        self._limits = limits
        self._paced = paced
        self._networks: WeakValueDictionary[str, Network] = WeakValueDictionary()
        self._turns: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._networks)

    async def network(self, name: str, recipe: Recipe) -> Network:
        key = recipe.key
        turn = self._turns.setdefault(key, trio.Lock())
        async with turn:
            network = self._networks.get(key)
            if network is None:
                self._require_room(recipe)
                network = await self.preparer.prepare(recipe, functools.partial(self._load_network, name, recipe))
                self._require_room(recipe)  # others were being prepared meanwhile
                self._networks[key] = network
        _log_plan(name, network.plan)
        return network

    async def specialise(self, network: Network, specs: InputSpecs) -> Form:
        assert network.recipe is not None
        recipe = evolve(network.recipe, inputs=specs)
        form = await self.preparer.prepare(recipe, functools.partial(self._load_form, network.name, recipe.options))
        network.remember(specs, form)
        return form

    def _require_room(self, recipe: Recipe) -> None:
        within(len(self._networks) + 1, self._limits.models, "the number of prepared models")
        total = len(recipe.source.content) + sum(network.nbytes for network in self._networks.values())
        within(total, self._limits.model_bytes, "the size in bytes of all prepared models")

    def _load_network(self, name: str, recipe: Recipe, prepared: Prepared) -> Network:
        form = None if prepared.specs is None else self._load_form(name, recipe.options, prepared)
        return Network(name, recipe, prepared, form, self._limits.forms)

    def _load_form(self, name: str, options: CompileOptions, prepared: Prepared) -> Form:
        steps = []
        for index, (planned, step) in enumerate(zip(prepared.plan.steps, prepared.steps, strict=True)):
            actor = self._actors[planned.device]
            executable = actor.load(step, self.custom)
            if step.model is not None:
                executable = _Checked(executable, actor.name, step.outputs)
            loaded = LoadedStep(index, actor, executable, step.modelled_us, self._may_be_quick(actor, step))
            if self.spare_actor is not None and actor is not self.spare_actor:
                spare = functools.partial(_load_spare, index, step, self.spare_actor, options, self.custom)
                loaded.spare = functools.cache(spare)
            steps.append(loaded)
        return Form(name, prepared, steps)

    def _may_be_quick(self, actor: Actor, step: CompiledStep) -> bool:
        if self._paced or actor.name != CPU or step.model is not None or not step.is_steady:
            return False
        return sum(info.dtype.itemsize * math.prod(info.shape) for info in step.inputs) <= _QUICK_BYTES


def _load_spare(
    index: int, step: CompiledStep, cpu: Actor, options: CompileOptions, custom: Mapping[str, CustomFunction]
) -> LoadedStep:
    if step.model is not None:
        step = evolve(step, compiled=cpu.device.compile(step.model, options))
    return LoadedStep(index, cpu, cpu.load(step, custom), step.modelled_us, may_be_quick=False)


class _Checked(Executable):
    """Holds a third party's device to the contract, since later steps and callers trust what it returns."""

    def __init__(self, executable: Executable, device: str, outputs: Sequence[TensorInfo]) -> None:
        self._executable = executable
        self._device = device
        self._outputs = outputs

    def run(self, inputs: Sequence[Array | None], control: RunControl) -> tuple[list[Array], int]:
        outputs, on_device = self._executable.run(inputs, control)
        if len(outputs) != len(self._outputs):
            raise self._broken(f"{len(self._outputs)} outputs, got {len(outputs)}")
        for array, info in zip(outputs, self._outputs, strict=True):
            is_static = info.ranked and UNKNOWN not in info.shape_signature
            if array.dtype != info.dtype or (is_static and array.shape != info.shape):
                raise self._broken(f"{info.dtype} {list(info.shape)}, got {array.dtype} {list(array.shape)}")
        return list(outputs), on_device

    def _broken(self, difference: str) -> NNLoopError:
        return NNLoopError(ErrorStatus.GENERAL_FAILURE, f"from device {self._device}: expected {difference}")


def _log_plan(name: str, plan: Plan) -> None:
    if not log.isEnabledFor(logging.DEBUG):
        return
    refused = [placement for placement in plan.operations if not placement.supported]
    count = len(plan.operations)
    log.debug("%r: supported operations (getSupportedOperations): %d of %d", name, count - len(refused), count)
    for placement in refused:
        log.debug("%r: operation %d (%s): %s", name, placement.index, placement.type, placement.reason)
    for index, step in enumerate(plan.steps):
        log.debug(
            "%r: prepare (prepareModel): step %d on %s, %d operations", name, index, step.device, len(step.operations)
        )
