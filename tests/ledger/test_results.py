"""The speculative store: results, their provenance and their freshness."""

import pytest

from ledger import Refusal
from scenario import (
    advance,
    decide,
    erase,
    promote,
    secrets_in,
    stored_bytes,
    ticket,
    versions,
    wait,
)

pytestmark = pytest.mark.usefixtures("either_store")


def code_of(fetch, *arguments):
    with pytest.raises(Refusal) as refusal:
        fetch(*arguments)
    return refusal.value.code


def stored(scene, id, **fields):
    scene.given(ticket(id, branch=id, base_versions={"file": 1}), advance(id, "RUNNING"))
    scene.ledger.store_result(id, 1, f"secret-{id}-", provenance={"model": "m"}, **fields)


def promoted(scene, id):
    scene.given(advance(id, "VALIDATED"), advance(id, "PROMOTABLE"), decide(branch=id))
    scene.given(promote(id, base_versions={"file": 1}))


def test_a_result_is_read_only_by_a_validator_or_through_a_promotion(scene):
    ledger = scene.ledger
    for id in ("won", "lost"):
        stored(scene, id)
        assert code_of(ledger.result, id) == "not_promoted"
    assert ledger.result_to_validate("lost", 1).value == "secret-lost-"
    assert code_of(ledger.result_to_validate, "lost", 2) == "stale_generation"

    promoted(scene, "won")

    result = ledger.result("won")
    assert (result.value, result.provenance, result.tool) == ("secret-won-", {"model": "m"}, "edit")
    assert (result.stored_at, result.principal, result.stale) == (scene.clock.now, "user", None)
    assert code_of(ledger.result, "lost") == "not_promoted"
    assert code_of(ledger.result_to_validate, "lost", 1) == "ticket_closed"
    assert not any(b"secret-" in event for event in stored_bytes(scene.home))
    assert scene.given(erase(run="trip"))["erased"] == 1
    assert (code_of(ledger.result, "won"), secrets_in(scene.home)) == ("erased", set())


@pytest.mark.parametrize(
    ("change", "why"), [(wait(seconds=1), "fresh until"), (versions(file=2), "1 to 2")]
)
def test_a_result_goes_stale(scene, change, why):
    stored(scene, "t", fresh_ms=2000)
    promoted(scene, "t")
    scene.given(wait(seconds=1))
    assert scene.ledger.result("t").stale is None

    scene.given(change)

    assert code_of(scene.ledger.result, "t") == "stale_result"
    assert why in scene.ledger.result("t", allow_stale=True).stale


def test_storing_a_result_can_be_retried(scene):
    scene.given(ticket("t"), advance("t", "RUNNING"))
    store = {
        **advance("t", "PREPARED"),
        "result_digest": None,
        "result": {"value": {"a": 1, "b": 2}},
    }
    scene.given(store)

    assert scene.given({**store, "result": {"value": {"b": 2, "a": 1}}})["replayed"]
    assert scene.code({**store, "result": {"value": 3}}) == "id_conflict"
    for fault in ({"result_digest": "x"}, {"result": {"value": float("nan")}}, {"result": 3}):
        assert scene.code({**store, "id": "new", **fault}) == "invalid"
