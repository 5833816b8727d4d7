"""Where the time went: one record of requests, steps and layers, written for Perfetto or in Arm NN's format."""

from .recorder import Recorder
from .records import Inference, Layer, Network, StepRun, Timeline

__all__ = ["Inference", "Layer", "Network", "Recorder", "StepRun", "Timeline"]
