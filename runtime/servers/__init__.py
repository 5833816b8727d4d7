"""Doors from other processes to one SandBox: MessagePack-RPC on sockets, HTTP, and Ray Serve."""

from .limits import ServerLimits
from .server import Server, open_server

__all__ = ["Server", "ServerLimits", "open_server"]
