"""Keeping the event loop responsive while another thread runs a long Python loop."""

import time

_TURN_SECONDS = 0.001
_turn_start = _last_call = 0.0


def share_gil() -> None:
    """Let waiting threads run about once a millisecond. Left alone, Python makes each of them wait for five."""
    global _turn_start, _last_call
    now = time.monotonic()
    if now - _last_call > _TURN_SECONDS:  # the work has only just begun, or was in numpy, which lets go by itself
        _turn_start = now
    elif now - _turn_start > _TURN_SECONDS:
        time.sleep(0)
        _turn_start = now = time.monotonic()
    _last_call = now
