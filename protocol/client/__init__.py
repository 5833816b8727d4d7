"""The client: a server's SandBox, behind the same surface as an embedded one."""

from .client import Client, connect
from .models import RemoteModel, RemoteSession

__all__ = ["Client", "RemoteModel", "RemoteSession", "connect"]
