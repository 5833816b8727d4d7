"""A nursery for the inside of a context manager."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """Its tasks are cancelled when the block ends, and an exception from the block comes out as itself, ungrouped."""
    raised = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            raised = error
        nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised
