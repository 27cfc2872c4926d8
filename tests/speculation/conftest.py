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


@pytest.fixture(autouse=True)
def promotions_are_waited_for(monkeypatch):
    """On a busy machine a slow commit would otherwise turn a served guess into a normal call."""
    monkeypatch.setattr("speculation.loop.guess._PROMOTION_SECONDS", 30)
