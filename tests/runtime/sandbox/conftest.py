import pytest

from nnloop.runtime import open_sandbox


@pytest.fixture
async def sandbox(brake):
    """The CPU alone, with one lane, so that the order of steps can be seen."""
    async with open_sandbox(["cpu"], threads=1, drain_timeout=0, **brake.options) as sandbox:
        yield sandbox
        brake.let_go()
