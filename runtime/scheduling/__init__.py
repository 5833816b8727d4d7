"""Scheduling policy: who goes next, whose time is up, and who is let in. No I/O, threads or clocks."""

from .admission import Account, Admission
from .deadlines import Deadlines
from .queue import FairQueue

__all__ = ["Account", "Admission", "Deadlines", "FairQueue"]
