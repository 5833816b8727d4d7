import pytest

from support.sandbox import Brake


@pytest.fixture
def brake():
    brake = Brake()
    yield brake
    brake.let_go()
