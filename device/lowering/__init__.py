"""From a model as it was read to one for concrete inputs."""

from .debug import keep_all_tensors
from .evaluation import evaluate
from .inputs import InputSpec, input_specs, parameter_inputs
from .specializer import specialize

__all__ = ["InputSpec", "evaluate", "input_specs", "keep_all_tensors", "parameter_inputs", "specialize"]
