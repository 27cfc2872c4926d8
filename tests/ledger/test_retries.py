"""The id is the receipt, and intents stay out of the log."""

import pytest

from ledger import BrokenLog, Ledger, Refusal
from scenario import (
    advance,
    decide,
    discard,
    in_store,
    plan,
    promote,
    ready,
    stored_bytes,
    ticket,
    wait,
)

pytestmark = pytest.mark.usefixtures("either_store")

SECRET = {"card": "4242-secret-4242", "big": 2**70}


def files_with_secret(home):
    files = (path for path in home.rglob("*") if path.is_file())
    found = [path.name for path in files if b"4242-secret" in path.read_bytes()]
    return found + [
        row for row in in_store(home, "SELECT content FROM bodies") if "4242-secret" in str(row)
    ]


def test_the_same_content_in_other_words_is_a_replay(scene):
    first = scene.given(ticket("t", base_versions={"a": "1", "b": "x"}))
    before = stored_bytes(scene.home)
    scene.given(wait(days=1))
    again = ticket("t", base_versions={"b": "x", "a": 1}, step="".join("main"), budget={})

    assert scene.ledger.apply(dict(reversed(again.items()))) == {**first, "replayed": True}
    assert stored_bytes(scene.home) == before


@pytest.mark.parametrize("other", [ticket("t", ttl_ms=5), ticket("t", step="2"), plan("t")])
def test_other_content_is_an_id_conflict(scene, other):
    scene.given(ticket("t"))
    before = stored_bytes(scene.home)

    assert scene.code(other) == "id_conflict"
    assert stored_bytes(scene.home) == before


def test_a_refusal_stays_one_after_its_cause_is_gone(scene):
    early = advance("t", "RUNNING")
    assert scene.code(early) == "not_found"
    scene.given(ticket("t"))
    assert scene.code(early) == "not_found"
    scene.given({**early, "id": "a-new-try"})


def test_replays_within_one_batch(scene):
    issue, run, prepare = ready(ticket("t"), intent=SECRET)[:3]
    other = {**prepare, "intent": {}}
    results = scene.ledger.apply_many([issue, issue, run, prepare, other, discard("t"), other])

    assert results[1] == {**results[0], "replayed": True}
    assert [result.get("code") for result in results[4:]] == ["id_conflict", None, None]


def test_intents_are_compared_only_while_they_are_kept(scene):
    steps = ready(ticket("t"), intent=SECRET)
    scene.given(steps)
    prepare = steps[2]
    others = [{**prepare, "intent": {"card": "other"}}, {**prepare, "intent": None}]

    assert scene.given({**prepare, "intent": dict(reversed(SECRET.items()))})["replayed"]
    assert [scene.code(other) for other in others] == ["id_conflict"] * 2
    scene.given(discard("t"))
    assert [scene.given(other)["replayed"] for other in others] == [True] * 2


def test_adding_an_intent_is_a_conflict(scene):
    steps = ready(ticket("t"))
    scene.given(steps)
    assert scene.code({**steps[2], "intent": {}}) == "id_conflict"


def test_only_a_promotion_opens_an_intent(scene):
    scene.given(ready(ticket("t"), intent=SECRET), decide())
    with pytest.raises(Refusal, match="not_found"):
        scene.ledger.intent("t")
    scene.given(promote("t", id="p"))

    assert scene.ledger.intent("p/t") == SECRET
    assert not any(b"4242-secret" in event for event in stored_bytes(scene.home))


@pytest.mark.parametrize("sql", ["UPDATE bodies SET content = '{}'", "DELETE FROM bodies"])
def test_an_intent_that_was_tampered_with_is_not_handed_out(scene, sql):
    scene.given(ready(ticket("t"), intent=SECRET), decide(), promote("t", id="p"))
    in_store(scene.home, sql)
    with pytest.raises(BrokenLog, match="intent of t "):
        scene.ledger.intent("p/t")


def test_equal_intents_have_different_digests(scene):
    scene.given(ready(ticket("t"), intent=SECRET), ready(ticket("u", branch="b"), intent=SECRET))
    assert scene.rows("SELECT count(DISTINCT intent_digest) FROM log.ticket_prepared") == [(2,)]


@pytest.mark.parametrize("losing", [[discard("t")], [wait(hours=1), plan()], [plan(revision=2)]])
def test_a_losers_intent_leaves_no_bytes_behind(scene, losing):
    scene.given(ready(ticket("t"), intent=SECRET))
    with Ledger.open(scene.home) as bystander:
        bystander.apply(plan())
        scene.given(losing)
        scene.ledger.close()
        assert files_with_secret(scene.home) == []


def test_a_refused_intent_is_never_written(scene):
    refused = advance("nobody", "PREPARED", intent=SECRET)
    assert scene.code(refused) == "not_found"
    assert scene.ledger.apply(refused)["replayed"]
    assert files_with_secret(scene.home) == []
