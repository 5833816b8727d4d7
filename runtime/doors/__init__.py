"""What the blocking and asyncio doors share: a trio loop on a thread, and a mirror of the objects that live on it."""

from .mirror import Door, Mirror
from .portal import Call, Held, Portal

__all__ = ["Call", "Door", "Held", "Mirror", "Portal"]
