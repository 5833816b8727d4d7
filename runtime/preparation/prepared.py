"""Read, specialise, partition and compile: a pure function from a recipe to a prepared form."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from ...device import CompileOptions, Device
from ...device.cpu import CpuDevice, worth_compiling
from ...device.lowering import InputSpec, parameter_inputs, specialize
from ...device.npu import NpuDevice
from ...protocol.graph import UNKNOWN, Array, Model, Subgraph
from ...protocol.operations.control import Opaque, require_custom_operators
from ...protocol.results import TensorInfo
from ...protocol.status import NNLoopError
from ..planning import Plan, Step, Strategy, partition, step_model
from ..timeline.records import Layer, describe_network
from .source import Source

InputSpecs = tuple[InputSpec | None, ...]


def is_built_in(device: Device) -> bool:
    """Whether the device compiles the CPU's programs, and another process can rebuild it."""
    return type(device) in (CpuDevice, NpuDevice)


@frozen
class Recipe:
    source: Source
    signature: str | None
    partition: Strategy
    max_partitions: int | None
    strict: bool
    options: CompileOptions
    custom_operators: tuple[str, ...]
    inputs: InputSpecs | None = None
    """None: as the model declares or suggests them."""

    @property
    def key(self) -> str:
        return repr(evolve(self, source=self.source.digest))


@frozen(eq=False)
class CompiledStep:
    compiled: Any
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    modelled_us: float
    is_static: bool
    """Whether the shapes of its inputs and outputs are known."""
    is_steady: bool
    """Whether its time is about the same whatever the data: no loop, no user's code, no shape that data decides."""
    model: Model | None
    """For a third party's device, what the CPU would have to compile to take over."""


@frozen(eq=False)
class Variable:
    key: str
    """The same in every form and signature of a model."""
    initial: Array
    may_resize: bool


@frozen(eq=False)
class Prepared:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    input_names: Mapping[str, int]
    """Tensors' and signatures' names, each with the input's position."""
    parameters: frozenset[int]
    omittable: frozenset[int]
    plan: Plan
    specs: InputSpecs | None
    """The inputs that the steps were compiled for. None if that must wait for a request: there are then no steps."""
    steps: tuple[CompiledStep, ...]
    sources: tuple[int, ...]
    results: tuple[int, ...]
    constants: Mapping[int, Array]
    """Results that no step computes."""
    variables: tuple[Variable, ...]
    layers: tuple[Layer, ...]


class NeedsCompiler(Exception):
    """The model is worth compiling, and this process is not to do it."""


def prepare(recipe: Recipe, devices: Sequence[Device], may_compile: bool = True) -> Prepared:
    model = recipe.source.read(recipe.signature)
    require_custom_operators(model, recipe.custom_operators)
    declared = model.main
    parameters = parameter_inputs(model)
    specialised = _specialize(model, recipe.inputs)
    main = specialised.main

    specs = recipe.inputs
    if specs is None and not parameters and all(main.tensors[index].is_static for index in main.inputs):
        specs = tuple(InputSpec(main.tensors[index].shape) for index in main.inputs)
    strict = recipe.strict and specs is not None
    plan = _in_callers_order(
        partition(specialised, devices, recipe.partition, recipe.max_partitions, strict, model), main
    )

    steps = [] if specs is None else [(step, step_model(specialised, step)) for step in plan.steps]
    options = recipe.options
    if any(worth_compiling(part, options) for _, part in steps):
        if not may_compile:
            raise NeedsCompiler
        options = evolve(options, compile="always")  # or its small steps would take longer than its large ones
    by_name = {device.name: device for device in devices}
    outputs = _describe(main, main.outputs)
    if parameters or not all(declared.tensors[index].is_static for index in declared.inputs):
        outputs = tuple(map(_following_inputs, _describe(declared, main.outputs), outputs))
    return Prepared(
        inputs=_describe(declared, declared.inputs),
        outputs=outputs,
        input_names=_input_names(model),
        parameters=parameters,
        omittable=_omittable(model),
        plan=plan,
        specs=specs,
        steps=tuple(_compile(step, part, by_name[step.device], options) for step, part in steps),
        sources=main.sources,
        results=main.results,
        constants={index: main.tensors[index].value for index in main.results if main.tensors[index].is_constant},
        variables=_variables(specialised),
        layers=describe_network("", specialised).layers,
    )


def _specialize(model: Model, inputs: InputSpecs | None) -> Model:
    try:
        return specialize(model, inputs)
    except NNLoopError:
        declared = [model.main.tensors[index] for index in model.main.inputs]
        if inputs is not None or all(tensor.default_shape is None for tensor in declared):
            raise
        # Converters suggest 1 for an unknown dimension, which may be too small for the model to run on.
        return specialize(model, [InputSpec(tensor.shape) for tensor in declared])


def _in_callers_order(plan: Plan, main: Subgraph) -> Plan:
    """Let a lone step take the model's own sources and results, so that running it is all that a request needs."""
    match plan.steps:
        case [step] if sorted(step.inputs) == sorted(main.sources) and sorted(step.outputs) == sorted(main.results):
            return evolve(plan, steps=(evolve(step, inputs=main.sources, outputs=main.results),))
    return plan


def _compile(step: Step, part: Model, device: Device, options: CompileOptions) -> CompiledStep:
    graph = part.main
    return CompiledStep(
        device.compile(part, options),
        _describe(graph, graph.inputs),
        _describe(graph, graph.outputs),
        step.modelled_us,
        is_static=all(graph.tensors[index].is_static for index in graph.inputs + graph.outputs),
        is_steady=all(tensor.is_static for tensor in graph.tensors)
        and not any(isinstance(operation.kind, Opaque) or operation.deferred for operation in graph.operations),
        model=None if is_built_in(device) else part,
    )


def _describe(graph: Subgraph, indexes: Sequence[int]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo.of(graph.tensors[index]) for index in indexes)


def _following_inputs(declared: TensorInfo, inferred: TensorInfo) -> TensorInfo:
    """An output with the shape that the suggested inputs give it, and the signature that holds for any."""
    return evolve(declared, shape=inferred.shape) if inferred.ranked and UNKNOWN not in inferred.shape else declared


def _variables(model: Model) -> tuple[Variable, ...]:
    """Only a .tflite file's variables are sure to have names."""
    main = model.main
    return tuple(
        Variable(
            main.tensors[state.current].name if model.format == "tflite" else str(position),
            main.tensors[state.initial].value,
            may_resize=not main.tensors[state.current].is_static,
        )
        for position, state in enumerate(main.state)
    )


def _input_names(model: Model) -> dict[str, int]:
    positions = {index: position for position, index in enumerate(model.main.inputs)}
    aliases = {
        name: positions[index]
        for signature in model.signatures.values()
        if signature.subgraph == model.entry
        for name, index in signature.inputs.items()
        if index in positions
    }
    return aliases | {model.main.tensors[index].name: position for index, position in positions.items()}


def _omittable(model: Model) -> frozenset[int]:
    """Positions of the inputs that a request may try to leave out. A .tflite file has no such inputs."""
    main = model.main
    if model.format == "tflite":
        return frozenset()
    required = {index for op in main.operations for index in op.inputs[: op.kind.required_inputs]}.union(main.results)
    return frozenset(position for position, index in enumerate(main.inputs) if index not in required)
