"""Keeping the event loop responsive while another thread runs a long Python loop."""

import time

_TURN_SECONDS = 0.001
_turn_ends = 0.0


def share_gil() -> None:
    """Let waiting threads run about once a millisecond. Left alone, Python makes each of them wait for five."""
    global _turn_ends
    if time.monotonic() > _turn_ends:
        time.sleep(0)
        _turn_ends = time.monotonic() + _TURN_SECONDS
