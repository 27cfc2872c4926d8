"""Our parsers give back what was written, and for any other input a value or our own error."""

import csv
import io
import json
import sys
from functools import cache

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fuzz import SIGNER, TARGETS, events
from ledger.errors import BadEvidence, BadInput, BrokenLog
from ledger.inputs import jsonl
from ledger.log import catalog, chain, codec
from ledger.model import parsing
from ledger.proofs import merkle
from ledger.proofs.notes import VerifierKey, open_note
from ledger.proofs.tlog import Checkpoint, Proof
from projections.evidence.pack import container
from reconciliation.statements import loading
from reconciliation.statements.mapping import StatementMapping


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@cache
def samples(name):
    return TARGETS[name].samples()


lines = st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=1)
names = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=30)
hashes = st.binary(min_size=32, max_size=32)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
splinters = st.binary(max_size=6) | st.sampled_from(
    [b'"', b"\n", b"\0", b",", b"\\ud800", b"9" * 30, b"e" + b"9" * 30, b"[" * 2_000, b"\xff" * 9]
)


@st.composite
def damaged(draw, name):
    data = draw(st.sampled_from(samples(name)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 1, 4, len(data)]))
        data = data[:start] + draw(splinters) + data[end:]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_the_samples_are_sound(name):
    """Or the damage would only ever meet the first check."""
    assert samples(name)
    for sample in samples(name):
        TARGETS[name].parse(sample)


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_gives_a_value_or_our_own_error(name):
    @seeded(40 if name == "statements" else 200)
    @given(damaged(name) | st.binary())
    def check(data):
        TARGETS[name].check(data)

    check()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("keys", b"\xff+00000000+AQ" + b"A" * 42),
        ("cells", b'\1\0{"id": "h", "amount": 1e99999999999999999999}'),
    ],
)
def test_what_once_crashed_is_refused(name, data):
    with pytest.raises(BadInput):
        TARGETS[name].parse(data)


def test_a_statements_value_may_be_nested_to_any_depth():
    """Some depths can be decoded but not shown, and which depends on the stack."""
    limit = sys.getrecursionlimit()
    for depth in range(limit - 200, limit):
        TARGETS["cells"].check(b'\1\0{"id": %b%b}' % (b"[" * depth, b"]" * depth))


def test_parquet_that_is_damaged_behind_a_sound_footer_is_refused():
    sound = samples("statements")[-1]
    with pytest.raises(BadInput, match="cannot be read as Parquet"):
        TARGETS["statements"].parse(sound[:6] + b"\xff" * 8 + sound[14:])


@seeded(100)
@given(names, st.dictionaries(st.text(), values, max_size=3), st.booleans(), st.randoms())
def test_a_command_survives_any_spelling(id, intent, is_ascii, random):
    command = {"op": "advance", "id": id, "ticket": "t", "generation": 1, "to": "PREPARED"}
    command |= {"result_digest": "d", "intent": intent}
    shuffled = dict(random.sample(list(command.items()), len(command)))
    line = json.dumps(shuffled, ensure_ascii=is_ascii).encode()

    request = parsing.parse(jsonl.parse_json(line), imported=False)
    assert request == parsing.parse(command, imported=False)
    assert (request.command.id, json.loads(request.intent)) == (id, intent)


@seeded(50)
@given(st.text(), values, values, st.booleans())
def test_a_repeated_key_is_refused(key, first, second, is_ascii):
    pairs = (json.dumps({key: value}, ensure_ascii=is_ascii)[1:-1] for value in (first, second))
    with pytest.raises(parsing.Invalid, match="given twice"):
        jsonl.parse_json(f"{{{','.join(pairs)}}}".encode())


@seeded(100)
@given(st.data())
def test_a_frame_is_read_only_whole(data):
    index = data.draw(st.integers(0, len(events()) - 1))
    frame, position = events()[index], chain.header_of(events()[0]).position + index
    written_again = codec.encode(codec.decode(frame, position))
    assert catalog.decode(written_again, position) == catalog.decode(frame, position)
    if catalog.name_of(written_again, position) == catalog.name_of(frame, position):
        assert written_again == frame
    assert chain.header_of(frame).position == position
    for wrong in (frame[: data.draw(st.integers(0, len(frame) - 1))], frame + b"\0"):
        with pytest.raises(BrokenLog):
            catalog.decode(wrong, position)


@seeded(20)
@given(data=st.data())
def test_a_container_gives_back_its_events(tmp_path, data):
    pages = data.draw(st.lists(st.lists(st.sampled_from(events()), max_size=5), max_size=4))
    container.write_events(path := tmp_path / "events.avro", 1, pages, catalog.names())
    read = [frame for _, _, frame in container.read_events(path, 1)]
    assert read == [frame for page in pages for frame in page]


@seeded(50)
@given(names, hashes, lines, st.integers(0, 2**63 - 1))
def test_a_key_and_a_checkpoint_round_trip(name, material, origin, size):
    key, checkpoint = VerifierKey(name, material), Checkpoint(origin, size, material)
    assert VerifierKey.parse(str(key)) == key
    assert Checkpoint.parse(str(checkpoint)) == checkpoint


@seeded(100)
@given(st.lists(lines | st.just(""), min_size=1, max_size=4), st.characters(), st.data())
def test_a_note_opens_only_as_it_was_signed(parts, character, data):
    note = SIGNER.sign(text := "".join(f"{part}\n" for part in parts))
    assert open_note(note, SIGNER.key) == text
    at = data.draw(st.sampled_from([n for n, old in enumerate(note) if old != character]))
    with pytest.raises(BadEvidence):
        open_note(note[:at] + character + note[at + 1 :], SIGNER.key)


@seeded(50)
@given(st.lists(st.binary(min_size=1), min_size=1, max_size=20, unique=True), st.data())
def test_a_proof_round_trips_and_proves_only_its_own_place(frames, data):
    def subtree(start, end):
        return merkle.root_of([chain.event_hash(frame) for frame in frames[start:end]])

    index, size = data.draw(st.integers(0, len(frames) - 1)), len(frames)
    checkpoint = Checkpoint(SIGNER.key.name, size, subtree(0, size))
    path = merkle.inclusion_path(index, size, subtree)
    proof = Proof(frames[index], index + 1, path, SIGNER.sign(str(checkpoint)))

    assert Proof.parse(str(proof)) == proof
    assert proof.check(SIGNER.key) == checkpoint
    other = data.draw(st.integers(1, size + 1).filter(lambda position: position != index + 1))
    with pytest.raises(BadEvidence):
        proof._replace(position=other).check(SIGNER.key)


statement_rows = st.tuples(
    st.from_regex(r"""[a-zé]([a-z0-9é/,;|"' \n]{0,8}[0-9])?""", fullmatch=True),
    st.sampled_from(["held", "applied", "released"]),
    st.integers(0, 2**63 - 1),
    st.sampled_from(["EUR", "JPY"]),
)


@seeded(30)
@given(rows=st.lists(statement_rows, min_size=1, max_size=5), form=st.sampled_from([*",;\t|", ""]))
def test_a_statement_gives_back_its_rows(tmp_path, rows, form):
    header, text = ("id", "state", "amount", "unit"), io.StringIO()
    if form:
        csv.writer(text, delimiter=form).writerows([header, *rows])
    else:
        text.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    (path := tmp_path / ("s.csv" if form else "s.jsonl")).write_bytes(text.getvalue().encode())
    with duckdb.connect() as database:
        loading.load(database, path, StatementMapping(), tmp_path)
        assert database.execute(f"SELECT {', '.join(header)} FROM statement").fetchall() == rows
