"""`invalid`: faults of form name their field, record nothing, and leave the id free."""

from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ledger.model.commands import OPS
from scenario import advance, command, hold, plan, policy, stored_bytes, ticket, tool, versions


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"in": value}
    return value


def prepared(intent):
    return advance("t", "PREPARED", intent=intent)


LOOP = {}
LOOP["loop"] = LOOP

CASES = [
    (None, [plan()]),
    (None, "set_plan"),
    ("op", {"id": "x"}),
    ("op", command("teleport")),
    ("op", {"id": "x", "op": ["expire"]}),
    ("id", {"op": "expire"}),
    *(
        ("id", {"op": "expire", "id": id})
        for id in ("", "a b", "a/b", "a\n", "a\xa0", "x" * 201, 7)
    ),
    ("colour", plan(colour="red")),
    ("colour", plan(colour=None)),
    ("at", plan(at="2020-01-01T00:00:00Z")),
    ("run", command("set_plan", principal="user", revision=1)),
    *(("run", plan(run=run)) for run in (None, "", 5, "\ud800", b"trip")),
    *(("revision", plan(revision=bad)) for bad in (0, True, 1.0, "1", 2**63)),
    *(("ttl_ms", ticket("t", ttl_ms=bad)) for bad in (0, 10**12 + 1)),
    ("amount", hold("h", amount=0)),
    ("amount", ticket("t", amount=1)),
    *(("versions[...]", versions(file=bad)) for bad in (1.5, True, None, 2**63)),
    ("budget[...]", ticket("t", budget={"tokens": -1})),
    ("to", advance("t", "PROMOTED")),
    ("result_digest", advance("t", "PREPARED", result_digest=None)),
    ("intent", advance("t", "RUNNING", intent={})),
    ("spent", advance("t", "VALIDATED", spent={"tokens": 1})),
    *(
        ("intent", prepared(bad))
        for bad in ([], nested(32), LOOP, {"n": float("nan")}, {"d": date.min}, {"k": {1: 2}})
    ),
    ("intent", prepared({"text": "\ud800"})),
    (None, prepared({"text": "x" * 256 * 1024})),
    ("tools[1].tool", policy(tool("x"), tool("x", digest="other"))),
    ("tools[1].digest", policy(tool("x"), tool("y", digest="#x"))),
    ("tools[0].class", policy(tool("x", "SAFE"))),
    ("tools[0].traffic", policy(tool("x", traffic=101))),
    ("tools[0].colour", policy(tool("x", colour="red"))),
]


@pytest.mark.parametrize(("field", "malformed"), CASES, ids=[str(field) for field, _ in CASES])
def test_invalid(scene, field, malformed):
    before = stored_bytes(scene.home)

    result = scene.ledger.apply(malformed)

    assert (result["code"], result["field"]) == ("invalid", field), result
    assert field is None or result["message"].startswith(field)
    assert stored_bytes(scene.home) == before


def test_the_edges_of_what_is_allowed(scene):
    scene.given(plan("é" * 200, revision=2**63 - 1, run="a run\x00 with / anything"))
    scene.given(ticket("t", step=None, budget=None), advance("t", "RUNNING", intent=None))
    scene.given(prepared(nested(31)))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
FIELDS = sorted({name for kind in OPS.values() for name in kind.__struct_fields__} | {"op"})


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from([hold("h"), policy(), prepared({}), versions()]), st.data())
def test_any_damage_gets_a_result(scene, sound, data):
    name = data.draw(st.sampled_from(sorted(sound)) | st.sampled_from(FIELDS))
    damaged = {**sound, "id": command("x")["id"], name: data.draw(JSON)}

    result = scene.ledger.apply(damaged)

    assert result["ok"] or (result["code"] != "unavailable" and result["message"])
