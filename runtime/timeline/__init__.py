"""Where the time went: one record of requests, steps and layers, written for Perfetto or in Arm NN's format."""

from .armnn import read_armnn
from .files import encode, format_of, recording, save
from .layer_times import LayerTime, layer_times
from .recorder import Recorder
from .records import Inference, Layer, Network, StepRun, Timeline

__all__ = [
    "Inference",
    "Layer",
    "LayerTime",
    "Network",
    "Recorder",
    "StepRun",
    "Timeline",
    "encode",
    "format_of",
    "layer_times",
    "read_armnn",
    "recording",
    "save",
]
