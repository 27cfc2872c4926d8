import pytest

from airline import Airline
from scenario import audit_of


@pytest.fixture
def airline(scene, world):
    scene.ledger.close()
    made = Airline(scene, world)
    yield made
    made.ledger.close()
    assert audit_of(scene.home).ok
