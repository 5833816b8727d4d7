"""Reading the model that a command was given."""

from ...protocol.status import NNLoopError
from ..media.metadata import Metadata, read_metadata
from .terminal import warn


def metadata_or_warning(content: bytes) -> Metadata:
    """A model runs as well without its metadata."""
    try:
        return read_metadata(content)
    except NNLoopError as error:
        warn(f"{error.message}; it is not used")
        return Metadata()
