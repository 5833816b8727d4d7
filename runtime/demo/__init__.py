"""A network that needs no file, for `nnloop demo`, examples and tests."""

from .network import face_network

__all__ = ["face_network"]
