"""A later release, in which some types have a second version, beside this one."""

import io
import json
import os
import shutil
import subprocess
import sys

import avro.datafile
import avro.io
import avro.schema
import fastavro
import pytest

from ledger import BrokenLog, Ledger
from ledger.following import notification_log
from ledger.log import catalog
from ledger.log.avro import Schema
from scenario import (
    ROOT,
    cli,
    cli_json,
    command,
    decide,
    hold,
    json_lines,
    plan,
    policy,
    promote,
    ready,
    stored_bytes,
)

LABEL = {"name": "label", "type": "string", "default": "none", "doc": "A new field."}
# Every type that can have a second version gets one: the field at the end, or in the middle.
VERSIONED = [name for name in catalog.types() if name not in ("ledgerOpened", "schemaPublished")]
IN_THE_MIDDLE = ("planSet", "holdPromoted")


def next_version(event_type):
    old = catalog.newest(event_type).definition
    fields = list(old["fields"])
    fields.insert(8 if event_type in IN_THE_MIDDLE else len(fields), LABEL)
    name = f"{event_type}.v{len(catalog.names_of(event_type)) + 1}"
    return name, {**old, "name": f"specledger.{name}", "fields": fields}


def versions_of(event_type):
    """This release's newest schema of the type, and the later release's."""
    return [catalog.names_of(event_type)[-1], next_version(event_type)[0]]


def booking(run):
    terms = {"run": run}
    return [
        plan(f"plan-{run}", **terms),
        *ready(hold(f"{run}-seat", **terms)),
        decide(f"d-{run}", **terms),
        promote(f"{run}-seat", id=f"p-{run}", decision=f"d-{run}", **terms),
    ]


NEXT_PLAN = versions_of("planSet")[1]
EARLIER, LATER = [policy(id="policy"), *booking("old")], booking("new")


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Runs the later release's command line: this package, with more files in `schemas`."""
    package = tmp_path_factory.mktemp("later") / "ledger"
    shutil.copytree(ROOT / "ledger", package)
    for folder in ("cli", "schemas"):
        shutil.copytree(ROOT / folder, package / folder)
    for name, definition in map(next_version, VERSIONED):
        (package / f"schemas/{name}.avsc").write_text(json.dumps(definition))
    events = package / "model/events.py"
    kept = "    revision: int\n    principal: str\n\n\nclass VersionsReported"
    assert kept in events.read_text()
    given = kept.replace("str\n", 'str\n    label: str = "given"\n')
    events.write_text(events.read_text().replace(kept, given))

    def run(home, *arguments, **options):
        environment = {**os.environ, "PYTHONPATH": str(package.parent)}
        return cli(home, *arguments, env=environment, **options)

    run.json = lambda *arguments: json.loads(run(*arguments, "--json").stdout)
    run.package = package
    return run


@pytest.fixture
def mixed(home, later):
    """A log that this release began and read, and that the later one went on with."""
    cli(home, "apply", "-", input=json_lines(EARLIER))
    cli(home, "audit")
    later(home, "apply", "-", input=json_lines(LATER))
    return home


def require_whole(later, home, *source):
    report = later.json(home, "audit", *source)
    assert (report["holds"]["issued"], report["holds"]["promoted"]) == (2, 2)
    sql = "SELECT run, label, schema_version FROM log.plan_set ORDER BY position"
    assert later.json(home, "query", sql, *source) == [
        {"run": "old", "label": "none", "schema_version": catalog.version_of(NEXT_PLAN) - 1},
        {"run": "new", "label": "given", "schema_version": catalog.version_of(NEXT_PLAN)},
    ]


def require_replayed(later, home):
    done = later(home, "apply", "--json", "-", input=json_lines([*EARLIER, *LATER]))
    results = list(map(json.loads, done.stdout.splitlines()))
    assert [result.get("replayed") for result in results] == [True] * len([*EARLIER, *LATER])
    assert results[len(EARLIER) - 1]["effects"] == ["p-old/old-seat"]


def test_both_versions_are_folded_replayed_and_audited(mixed, later):
    require_whole(later, mixed)
    for snapshot in mixed.glob("state.sqlite*"):
        snapshot.unlink()

    require_replayed(later, mixed)

    stale = json_lines([plan(run="old", principal="another")])
    assert "wrong_principal" in later(mixed, "apply", "-", input=stale, status=1).stdout
    assert later.json(mixed, "status")["holds"]["promoted"] == 2
    assert later.json(mixed, "verify")["ok"]


def test_a_type_stands_for_all_its_versions_in_questions(mixed, later):
    def listed(name):
        return [row["type"] for row in later.json(mixed, "history", "--type", name)]

    assert listed("planSet") == versions_of("planSet")
    assert listed(NEXT_PLAN) == [NEXT_PLAN]
    sql = "SELECT type FROM events WHERE type_name = 'holdPromoted'"
    assert [row["type"] for row in later.json(mixed, "query", sql)] == versions_of("holdPromoted")
    old, new = (later.json(mixed, "show", run) for run in ("old", "new"))
    assert old["kinds"] == new["kinds"] == ["run"]
    assert len(old["history"]) == len(new["history"]) > 8
    assert [effect["effect"] for effect in new["effects"]] == ["p-new/new-seat"]


def test_a_pack_holds_both_versions(mixed, later, tmp_path):
    later(mixed, "key", "--rotate", "a yearly change")
    key = later(mixed, "key").stdout.strip()

    later(mixed, "export", pack := tmp_path / "pack")

    assert later.json(mixed, "verify", "--pack", pack, "--key", key)["ok"]
    with avro.datafile.DataFileReader(
        (pack / "events.avro").open("rb"), avro.io.DatumReader()
    ) as f:
        entries = list(f)
    plans = [entry for entry in entries if entry["type"].startswith("planSet")]
    assert [entry["event"].get("label") for entry in plans] == [None, "given"]
    for entry in entries:
        if entry["type"].startswith("promotionReceipt"):
            assert (pack / f"proofs/{entry['event']['position']}.tlog-proof").exists()
    assert "newer specledger" in cli(mixed, "verify", "--pack", pack, "--key", key, status=1).stdout


def test_a_later_releases_pack_of_old_events_verifies_here(home, later, tmp_path):
    cli(home, "apply", "-", input=json_lines(EARLIER))

    later(home, "export", tmp_path / "pack")

    cli(home, "verify", "--pack", tmp_path / "pack", "--key", cli(home, "key").stdout.strip())


def test_the_later_release_opens_a_released_pack(later, home):
    fixture = ROOT / "tests/fixtures/format-1-evidence"
    assert later.json(home, "verify", "--pack", fixture / "pack", "--key", fixture / "verifier.key")
    home.mkdir()
    shutil.copy(fixture / "ledger.sqlite", home)
    for words in (["audit"], ["history"], ["query", "FROM tickets"], ["query", "FROM breaks"]):
        assert later.json(home, *words) == cli_json(home, *words)


def test_a_topic_and_a_backup_restore_both_versions(mixed, later, kafka, tmp_path):
    later(mixed, "backup", backup := tmp_path / "backup")
    later(mixed, "relay", "--once", *kafka)
    require_whole(later, tmp_path / "empty", *kafka)

    for name, source in {"from-topic": kafka, "from-backup": [backup]}.items():
        assert later.json(tmp_path / name, "restore", *source)["withheld"] == 2
        require_replayed(later, tmp_path / name)
        refused = cli(tmp_path / f"early-{name}", "restore", *source, status=None)
        assert refused.returncode and "newer specledger" in refused.stderr
        assert not (tmp_path / f"early-{name}/ledger.sqlite").exists()
    assert NEXT_PLAN in cli(tmp_path / "empty", "audit", *kafka, status=1).stdout


@pytest.mark.parametrize("is_cached", [False, True])
def test_this_release_stops_at_a_later_version_and_says_so(mixed, later, is_cached):
    if is_cached:  # The later release's snapshot and segments reach past the events in question.
        bulk = json_lines(plan(run=f"run-{n}") for n in range(400))
        later(mixed, "apply", "-", input=bulk)
        later(mixed, "audit")
    log = stored_bytes(mixed)

    for words in ("audit", "verify", "status", "query FROM(holds)", "show new", "expire"):
        done = cli(mixed, *words.split(), status=None)
        assert done.returncode, words
        assert "a newer specledger wrote" in done.stdout + done.stderr, words
    with Ledger.open(mixed) as ledger:
        assert ledger.apply(command("expire"))["code"] == "unavailable"
    following = notification_log(mixed)
    reached = following.select(1, 1_000)[-1].id
    with pytest.raises(BrokenLog, match=f"the schema {NEXT_PLAN}, which a newer"):
        following.select(reached + 1, 1_000)

    assert stored_bytes(mixed) == log
    require_replayed(later, mixed)


def test_a_follower_of_the_later_release_gets_one_class(mixed, later):
    code = f"""if 1:
        from ledger import events, following
        found = following.notification_log({str(mixed)!r}).select(1, 1000)
        mapped = map(following.LedgerMapper().to_domain_event, found)
        print(*(event.label for event in mapped if type(event) is events.PlanSet))
    """
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=later.package.parent)
    assert printed.split() == [b"none", b"given"]


@pytest.mark.parametrize("event_type", ["planSet", "ticketDropped"])
def test_upgrading_gives_what_apaches_resolution_does(scene, event_type):
    scene.given(hold("h"), command("discard", ticket="h", reason="unwanted"))
    old, new = catalog.newest(event_type), Schema(json.dumps(next_version(event_type)[1]))
    events = [data for data in stored_bytes(scene.home) if data.startswith(old.prefix)] * 2

    upgraded = old.upgraded(events, new)

    # Apache's package has no aliases, so it is given both versions under one name.
    writer, reader = (
        avro.schema.parse(json.dumps({**each.definition, "name": "Event"})) for each in (old, new)
    )
    resolving = avro.io.DatumReader(writer, reader)
    expected = [resolving.read(avro.io.BinaryDecoder(io.BytesIO(data[10:]))) for data in events]
    assert [record["label"] for record in expected] == ["none", "none"]
    assert [
        fastavro.schemaless_reader(io.BytesIO(data[10:]), new.definition) for data in upgraded
    ] == expected
