"""Reading the model that a command was given."""

from ...protocol.graph import Model
from ...protocol.status import NNLoopError
from ..media.metadata import Metadata, read_metadata
from .terminal import warn


def signature_names(model: Model) -> list[str]:
    """What the signature in use calls each input; nothing if there is none."""
    for signature in model.signatures.values():
        names = {tensor: name for name, tensor in signature.inputs.items()}
        if signature.subgraph == model.entry and set(names) == set(model.main.inputs):
            return [names[tensor] for tensor in model.main.inputs]
    return []


def metadata_or_warning(content: bytes) -> Metadata:
    """A model runs as well without its metadata."""
    try:
        return read_metadata(content)
    except NNLoopError as error:
        warn(f"{error.message}; it is not used")
        return Metadata()
