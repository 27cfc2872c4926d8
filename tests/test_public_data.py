"""Checks on public data, which is not part of the project. docs/development.md says where it is."""

import json
import os
import re
import subprocess
import sys
from base64 import b64decode
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pytest

from ledger import Ledger
from ledger.errors import BadEvidence
from ledger.inputs.moments import parse_period
from ledger.log.avro import Schema
from ledger.log.avro_writer import writer_for
from ledger.log.chain import event_hash
from ledger.model.canonical import canonical_json
from ledger.proofs import merkle
from ledger.proofs.notes import VerifierKey, open_note, split_note
from ledger.proofs.tlog import Checkpoint
from projections.books import open_books
from replay_trials import WRITES, calls_in
from scenario import ROOT, cli, cli_json, rows, source, stored_bytes
from speculation import ReadTool, speculate
from speculation.values import texts_in


def given_path(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture
def avro_data():
    return given_path("AVRO_TEST_DATA")


def test_apaches_fingerprints(avro_data):
    text = (avro_data / "schema-tests.txt").read_text()
    checked = 0
    for case in re.split(r"^<<INPUT", text, flags=re.M)[1:]:
        if expected := re.search(r"^<<fingerprint (-?\d+)", case, re.M):
            schema = Schema(re.split(r"^(?:INPUT|<<)", case, flags=re.M)[0])
            assert int.from_bytes(schema.fingerprint, "little", signed=True) == int(expected[1])
            checked += 1
    assert checked == text.count("<<fingerprint") > 0


def test_apaches_single_object(avro_data):
    schema = Schema((avro_data / "messageV1/test_schema.avsc").read_text())
    message = (avro_data / "messageV1/test_message.bin").read_bytes()
    record = {"id": 42, "name": "Bill", "tags": ["dog_lover", "cat_hater"]}

    assert schema.decode(message) == record
    assert writer_for(schema.definition, schema.prefix)(SimpleNamespace(**record)) == message


@pytest.mark.parametrize("name", ["weather.avro", "weather-deflate.avro"])
def test_apaches_records(avro_data, name):
    records = [json.loads(line) for line in (avro_data / "weather.json").read_text().splitlines()]
    with (avro_data / name).open("rb") as file:
        [block] = fastavro.block_reader(file)
    schema = Schema(json.dumps(block.writer_schema))

    encoded = [
        writer_for(schema.definition, schema.prefix)(SimpleNamespace(**record))
        for record in records
    ]

    assert b"".join(data[10:] for data in encoded) == block.bytes_.getvalue()
    assert [schema.decode(data) for data in encoded] == records


def merkle_vectors(name):
    return json.loads((given_path("MERKLE_TEST_DATA") / f"{name}.json").read_text())


def test_the_roots_of_rfc_6962s_trees():
    tree = merkle_vectors("tree")
    leaves = [event_hash(bytes.fromhex(leaf)) for leaf in tree["leaf_inputs_hex"]]
    roots = [merkle.root_of(leaves[:size]).hex() for size in range(len(leaves) + 1)]
    assert roots == tree["root_hex_by_size"]


def test_rfc_6962s_inclusion_proofs():
    for case in (cases := merkle_vectors("inclusion")):
        leaf, root, *path = map(b64decode, [case["leafHash"], case["root"], *(case["proof"] or ())])
        holds = merkle.is_included(leaf, case["leafIdx"], case["treeSize"], path, root)
        assert holds != case["wantErr"], case["path"]
    assert {case["wantErr"] for case in cases} == {True, False}


def test_rfc_6962s_consistency_proofs():
    for case in (cases := merkle_vectors("consistency")):
        old, new, *path = map(b64decode, [case["root1"], case["root2"], *(case["proof"] or ())])
        holds = merkle.is_consistent(case["size1"], old, case["size2"], new, path)
        assert holds != case["wantErr"], case["path"]
    assert {case["wantErr"] for case in cases} == {True, False}


def test_other_logs_notes():
    folder = given_path("NOTE_TEST_DATA")
    notes = json.loads((folder / "notes.json").read_text(encoding="utf-8"))
    for case in notes:
        key = VerifierKey.parse(case["vkey"])
        assert str(key) == case["vkey"]
        assert open_note(case["note"], key) == case["note"].split("\n\n")[0] + "\n"
        with pytest.raises(BadEvidence):
            open_note("x" + case["note"], key)
    text, _ = split_note((folder / "checkpoint-parse-only.txt").read_text(encoding="utf-8"))
    assert (len(notes), Checkpoint.parse(text).size) == (3, 20_852_163)


def test_rfc_8785s_canonical_forms():
    folder = given_path("JCS_TEST_DATA")
    inputs = sorted((folder / "input").iterdir())
    for file in inputs:
        canonical = (folder / "output" / file.name).read_bytes()
        assert canonical_json(json.loads(file.read_bytes())) == canonical, file.name
    assert len(inputs) == 6


@pytest.fixture(scope="module")
def hotel(tmp_path_factory):
    home = tmp_path_factory.mktemp("hotel")
    cli(home, "import", given_path("HOTEL_HISTORY"))
    return home


def test_each_of_the_hotels_months_opens_where_the_last_closed(hotel):
    closing, totals = {}, Counter()
    with open_books(*source(hotel)) as books:
        for month in (f"{year}-{month}" for year in range(2013, 2018) for month in range(1, 13)):
            books.show_up_to(books.end)
            books.show_period(parse_period(month, None, None, "Europe/Lisbon", datetime.now(UTC)))
            rows = {(r["unit"], r["measure"]): r for r in books.rows("reports/roll-forward")}

            assert {key: row["opening"] for key, row in rows.items() if row["opening"]} == closing
            assert all(row["balances"] for row in rows.values())
            closing = {key: row["closing"] for key, row in rows.items() if row["closing"]}
            for term in ("issued", "promoted", "released", "expired"):
                totals[term] += sum(r[term] for r in rows.values() if r["measure"] == "holds")
    assert (closing, list(totals.values())) == ({}, [119_390, 75_166, 43_017, 1_207])


def test_the_hotel_bookings_balance_from_the_topic_alone(hotel, tmp_path, kafka):
    cli(hotel, "relay", *kafka, "--once")

    report = cli_json(tmp_path / "empty", "audit", *kafka)

    assert list(report["holds"].values()) == [119_390, 75_166, 43_017, 1_207, 0]
    assert list(report["amounts"]["EUR"].values())[1:] == [
        2_599_632_421,
        1_627_775_611,
        44_948_101,
        0,
    ]
    assert report == cli_json(hotel, "audit")


@pytest.mark.anyio
async def test_the_log_has_every_call_of_tau_benchs_runs_and_none_of_their_arguments(home):
    trials = json.loads((given_path("TAU_BENCH_DATA") / "gpt-4o-airline.json").read_text())
    made, words = Counter(), set()

    def counting(name):
        def function(**arguments):
            made[name] += 1

        function.__name__ = name
        return function

    names = {name for trial in trials for name, _, _ in calls_in(trial)}
    tools = {n: counting(n) if n.startswith(WRITES) else ReadTool(n, counting(n)) for n in names}

    async def replay(branch, trial):
        for name, arguments, _ in calls_in(trial):
            words.update(
                text
                for text in texts_in(list(arguments.values()))
                if re.search(r"\d", text) and len(text) > 5
            )
            await branch.call(tools[name], **arguments)

    with Ledger.open(home) as ledger:
        ledger.publish_policy(
            [t.policy({"test": "ours"}) for t in tools.values() if isinstance(t, ReadTool)]
        )
        for task, group in groupby(
            sorted(trials, key=itemgetter("task_id")), itemgetter("task_id")
        ):
            async with speculate(ledger, run=f"task-{task}", principal="customer") as spec:
                for trial in group:
                    spec.branch(f"trial-{trial['trial']}", replay, trial)
                await spec.promote((await spec.ready())[0])

    logged = "SELECT tool, count(*) FROM calls WHERE outcome = 'returned' GROUP BY tool"
    assert dict(rows(home, logged)) == made
    assert made["cancel_reservation"] > 0 and len(words) > 100
    log = b"".join(stored_bytes(home))
    print(f"{made.total():,} calls, {len(words):,} values of arguments")
    assert [word for word in words if word.encode() in log] == []


def test_tau_benchs_trials_as_branches(home):
    data = given_path("TAU_BENCH_DATA")
    files = [data / "gpt-4o-airline.json", data / "airline-tools.json"]
    example = [sys.executable, ROOT / "examples/replay_trials.py", home, *files]

    printed = subprocess.check_output(example, text=True)

    assert "200 trials" in printed and re.search(r"In [1-9] tasks, doing nothing won", printed)
    assert cli_json(home, "audit")["ok"]
    assert len(cli_json(home, "query", "FROM promotions")) == 50
    assert cli_json(home, "report", "losing-effects") == []
