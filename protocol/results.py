"""What a caller is given: tensor descriptions, events and results, the same embedded and over a socket."""

import enum
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from attrs import Factory, asdict, define, field, fields_dict, frozen

from .graph import Array, Shape, Tensor
from .status import invalid

Inputs = Sequence[Any] | Mapping[str, Any]
"""Arrays in the model's order or by name. None is an omitted input."""


class Priority(enum.IntEnum):
    LOW = 0
    MEDIUM = 1
    HIGH = 2

    @staticmethod
    def parse(value: object) -> "Priority":
        try:
            return _PRIORITIES[value]
        except (KeyError, TypeError):
            raise invalid(f"priority: expected 'low', 'medium' or 'high', got {value!r:.60}") from None


_PRIORITIES: dict[object, Priority] = {key: level for level in Priority for key in (level, level.name.lower())}


@frozen
class TensorInfo:
    """A model's input or output. `scale` is 0 if it is not quantised."""

    name: str
    dtype: np.dtype[Any] = field(converter=np.dtype)
    shape: Shape = field(converter=tuple)
    """For the sizes that the model's file suggests, as in LiteRT. -1 only where nothing suggests one."""
    scale: float = 0.0
    zero_point: int = 0
    ranked: bool = True
    shape_signature: Shape = field(default=Factory(attrgetter("shape"), takes_self=True), converter=tuple)
    """-1 for each dimension that follows the request."""

    @staticmethod
    def of(tensor: Tensor) -> "TensorInfo":
        shape = tensor.default_shape or tensor.shape
        return TensorInfo(
            tensor.name, tensor.dtype, shape, tensor.scale, tensor.zero_point, tensor.ranked, tensor.shape
        )

    def to_map(self) -> dict[str, Any]:
        return {**asdict(self), "dtype": self.dtype.name}

    @staticmethod
    def from_map(mapping: Mapping[str, Any]) -> "TensorInfo":
        return TensorInfo(**_known(TensorInfo, mapping))


StepRecord = tuple[int, str, int, int, int, float, int, str | None]
"""A step as it is measured: the fields of `StepDone` in order, with the measured times in nanoseconds."""


@define
class StepDone:
    """One step's times: an event of a stream, and an element of `Timing.steps`."""

    index: int
    device: str
    time_on_device_us: float
    time_in_driver_us: float
    """Contains the time on the device."""
    queued_us: float
    modelled_us: float
    """The plan's estimate for the emulated board; every other time is measured on this host."""
    paced_us: float = 0.0
    fallback_from: str | None = None
    """The device that should have run the step, if it failed and the CPU took over."""

    def to_map(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_map(mapping: Mapping[str, Any]) -> "StepDone":
        return StepDone(**_known(StepDone, mapping))


def step_map(record: StepRecord) -> dict[str, Any]:
    index, device, on_device, in_driver, queued, modelled_us, paced, fallback_from = record
    return {
        "index": index,
        "device": device,
        "time_on_device_us": on_device / 1000,
        "time_in_driver_us": in_driver / 1000,
        "queued_us": queued / 1000,
        "modelled_us": modelled_us,
        "paced_us": paced / 1000,
        "fallback_from": fallback_from,
    }


@define
class Timing:
    """A request's times: sums over its steps, and `total_us` from receipt to answer."""

    time_on_device_us: float
    time_in_driver_us: float
    queued_us: float
    modelled_us: float
    paced_us: float
    total_us: float
    steps: tuple[StepDone, ...]

    @staticmethod
    def from_map(mapping: Mapping[str, Any]) -> "Timing":
        return Timing(**{**_known(Timing, mapping), "steps": tuple(map(StepDone.from_map, mapping["steps"]))})


@define(eq=False)
class Output:
    """An event of a stream: one of the model's outputs, as soon as it exists."""

    index: int
    name: str
    tensor: Array


class Result:
    """A request's outputs and times. Timing objects cost more than a tiny model, so they are built when asked for."""

    __slots__ = ("measured", "outputs", "total_ns")

    def __init__(
        self, outputs: list[Array], measured: Sequence[StepRecord] | dict[str, Any], total_ns: int = 0
    ) -> None:
        """`measured` is the steps' records, or a finished `timing_map` that came over the wire."""
        self.outputs = outputs
        self.measured = measured
        self.total_ns = total_ns

    @property
    def timing(self) -> Timing:
        return Timing.from_map(self.timing_map())

    def timing_map(self) -> dict[str, Any]:
        """The timing as plain values, as it goes on the wire."""
        if isinstance(self.measured, dict):
            return self.measured
        on_device = in_driver = queued = modelled_us = paced = 0
        for record in self.measured:
            on_device += record[2]
            in_driver += record[3]
            queued += record[4]
            modelled_us += record[5]
            paced += record[6]
        return {
            "time_on_device_us": on_device / 1000,
            "time_in_driver_us": in_driver / 1000,
            "queued_us": queued / 1000,
            "modelled_us": float(modelled_us),
            "paced_us": paced / 1000,
            "total_us": self.total_ns / 1000,
            "steps": [step_map(record) for record in self.measured],
        }

    def __repr__(self) -> str:
        return f"Result(outputs={self.outputs!r}, timing={self.timing!r})"


Event = StepDone | Output | Result


def _known(cls: type, mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out keys that a newer server may have added."""
    return {name: mapping[name] for name in fields_dict(cls) if name in mapping}
