"""The SandBox: the loop that admits requests, runs their steps on the device actors, and answers each exactly once."""

from .handles import PreparedModel, Session
from .request import Owner, Request
from .sandbox import SandBox, open_sandbox
from .settings import Limits

__all__ = ["Limits", "Owner", "PreparedModel", "Request", "SandBox", "Session", "open_sandbox"]
