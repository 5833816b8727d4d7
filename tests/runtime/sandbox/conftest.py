import pytest

from nnloop.runtime import open_sandbox
from support.sandbox import Brake


@pytest.fixture
def brake():
    brake = Brake()
    yield brake
    brake.let_go()


@pytest.fixture
async def sandbox(brake):
    """The CPU alone, with one lane, so that the order of steps can be seen."""
    async with open_sandbox(["cpu"], threads=1, drain_timeout=0, **brake.options) as sandbox:
        yield sandbox
        brake.let_go()
