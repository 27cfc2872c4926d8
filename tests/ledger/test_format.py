"""The published format: frozen schemas, the codec, and ledgers that earlier releases wrote."""

import io
import json
import shutil
from base64 import b64decode
from collections import defaultdict
from hashlib import sha256

import fastavro
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from fastavro.schema import to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger import Ledger
from ledger.log import catalog, codec
from scenario import ROOT, audit_of, cli_json, hold, plan, policy, stored_bytes, stored_events, tool

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_released_schema_never_changes(fixture):
    """To change an event, add a schema with the next version, and keep the old one."""
    for name, digest in read_json(fixture / "schemas.json").items():
        assert sha256((ROOT / "schemas" / f"{name}.avsc").read_bytes()).hexdigest() == digest, name


def test_every_schema_is_frozen_by_a_fixture():
    frozen = {name for fixture in FIXTURES for name in read_json(fixture / "schemas.json")}
    assert frozen == set(catalog.names())


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_released_ledger_opens_whole(fixture, home):
    home.mkdir()
    shutil.copy(fixture / "ledger.sqlite", home)
    expected = read_json(fixture / "expected.json")
    trail = [json.loads(line) for line in (fixture / "trail.jsonl").read_text().splitlines()]

    report = cli_json(home, "audit")
    assert {key: report[key] for key in expected["audit"]} == expected["audit"]
    for sql, answer in expected["queries"].items():
        assert cli_json(home, "query", sql) == answer
    with Ledger.open(home) as ledger:
        for step in trail:
            assert ledger.apply(step["command"]) == {**step["result"], "replayed": True}
        assert {effect: ledger.intent(effect) for effect in expected["intents"]} == expected[
            "intents"
        ]
        new = ledger.apply_many([plan(run="new"), hold("new", run="new", resource="new")])
    assert [result["ok"] for result in new] == [True, True]
    assert audit_of(home).ok


@pytest.mark.parametrize("journal", sorted(ROOT.glob("tests/fixtures/*/journal")), ids=str)
def test_a_released_journal_still_knows_its_rows(journal, home):
    shutil.copytree(journal, home)
    shutil.copy(journal.parent / "ledger.sqlite", home)
    file = home / "statement.csv"
    file.write_text(file.read_text() + "t2,seat,,80,2026-01-01T13:00:00Z\n")

    report = cli_json(home, "reconcile", "--source", "psp", "--statement", file, status=1)

    assert report["repeated_rows"] == 2
    assert [b["excess"] for b in report["breaks"] if b["kind"] == "duplicate"] == [80]


@pytest.mark.parametrize("pack", sorted(ROOT.glob("tests/fixtures/*/pack")), ids=str)
def test_a_released_pack_verifies(pack, home):
    home.mkdir()
    shutil.copy(pack.parent / "ledger.sqlite", home)
    key = ["--key", pack.parent / "verifier.key"]
    lodged = ["--checkpoint", pack / "checkpoints/latest.checkpoint"]

    assert cli_json(home, "verify", "--pack", pack, *key)["closing"] > 0
    assert cli_json(home, "verify", *lodged, *key)["signed"] == len(stored_bytes(home))


@pytest.mark.parametrize("name", catalog.names())
def test_a_schema_is_documented(name):
    definition = catalog.schema(name).definition
    fields = definition["fields"]

    assert definition["name"] == f"specledger.{name}"
    assert definition["doc"] and all(field["doc"] for field in fields)
    assert fields[:8] == catalog.header().definition["fields"]


@pytest.mark.parametrize("event_type", catalog.types())
def test_a_class_has_the_fields_of_its_newest_schema(event_type):
    fields = catalog.newest(event_type).definition["fields"]
    assert {field["name"] for field in fields} == set(codec.CLASSES[event_type].__struct_fields__)


def test_the_schemas_that_open_a_log_have_one_version():
    """They are written before any schema is published, so no reader could learn a second."""
    assert [len(catalog.names_of(name)) for name in ("ledgerOpened", "schemaPublished")] == [1, 1]


def test_a_nested_name_means_one_thing_in_every_schema():
    """A pack joins the schemas, and can define each name only once."""
    shapes = defaultdict(set)

    def note(part):
        if "." in part.get("name", ""):
            shapes[part["name"]].add(json.dumps(part))
        return part

    for name in catalog.names():
        canonical = to_parsing_canonical_form(catalog.schema(name).definition)
        json.loads(canonical, object_hook=note)
    assert "specledger.Version" in shapes
    assert [name for name, found in shapes.items() if len(found) > 1] == []


def values_of(schema):
    match schema:
        case list():
            return st.one_of(*map(values_of, schema))
        case {"type": "record", "fields": fields}:
            return st.fixed_dictionaries({f["name"]: values_of(f["type"]) for f in fields})
        case {"type": "array", "items": items}:
            return st.lists(values_of(items), max_size=2)
        case {"type": "enum", "symbols": symbols}:
            return st.sampled_from(symbols)
        case {"type": "fixed", "size": size}:
            return st.binary(min_size=size, max_size=size)
    return {
        "null": st.none(),
        "boolean": st.booleans(),
        "bytes": st.binary(),
        "long": st.integers(-(2**63), 2**63 - 1) | st.sampled_from([63, 64, -65, 2**63 - 1]),
        "string": st.text() | st.just("é" * 5_000),
    }[schema]


@pytest.mark.parametrize("name", catalog.names())
@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(data=st.data())
def test_any_version_is_read_and_our_writer_gives_fastavros_bytes(name, data):
    schema, newest = catalog.schema(name), catalog.newest(catalog.type_of(name))
    record = data.draw(values_of(schema.definition))
    if name == "schemaPublished.v1":
        record["name"] = name  # Any unknown one would stop the reader.
    fastavro.schemaless_writer(body := io.BytesIO(), schema.definition, record)
    stored = schema.prefix + body.getvalue()

    event = codec.decode(stored, record["position"])

    [expected] = schema.upgraded([stored], newest)
    assert codec.WRITERS[codec.NAMES[type(event)]](event) == newest.prefix + expected[10:]


def test_holds_and_policies_keep_their_first_version_until_they_need_the_second(scene):
    alone = tool("seat", "BOUNDED_HOLD", second_person_above={"EUR": 1})
    scene.given(hold("plain"), hold("private", step="2", arguments={}), policy(alone))

    written = "SELECT type FROM events WHERE type_name IN ('holdTicket', 'speculationPolicy')"
    assert [name for (name,) in scene.rows(written)] == [
        *("speculationPolicy.v1", "holdTicket.v1", "holdTicket.v2", "speculationPolicy.v2")
    ]


def test_the_log_explains_itself(scene):
    scene.given(hold("h"))
    opened, *_ = events = stored_events(scene.home)
    previous, published = bytes(32), {}
    for event, data in zip(events, stored_bytes(scene.home), strict=True):
        assert event.previous_hash == previous
        previous = sha256(b"\x00" + data).digest()
        if type(event).__name__ == "SchemaPublished":
            published[bytes.fromhex(event.fingerprint)] = json.loads(event.schema)
        if event.position > 2:
            record = fastavro.schemaless_reader(io.BytesIO(data[10:]), published[data[2:10]])
            assert record["position"] == event.position

    name, key_id, key = opened.verifier_key.split("+", 2)
    private = load_pem_private_key((scene.home / "signing.key").read_bytes(), None)
    assert (opened.format, name) == (1, f"specledger/{opened.ledger_id}")
    assert b64decode(key) == b"\x01" + private.public_key().public_bytes_raw()
    assert key_id == sha256(f"{name}\n".encode() + b64decode(key)).hexdigest()[:8]
