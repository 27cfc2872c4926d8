"""Checkpoints and proofs, by our verifier and by Go's."""

import os
import random
import shutil
import subprocess
from base64 import b64decode

import pytest

from ledger import Ledger
from ledger.errors import BadEvidence
from ledger.home import Home
from ledger.log.chain import event_hash
from ledger.proofs import merkle
from ledger.proofs.tlog import Checkpoint
from projections.evidence import checkpoints, receipts
from scenario import (
    cli,
    cli_json,
    forge,
    hold,
    many_holds,
    plan,
    source,
    store_bytes,
    stored_bytes,
    stored_events,
    wait,
)


def save(path, home, *arguments):
    path.write_text(cli(home, *arguments).stdout)
    return path


def test_go_verifies_a_checkpoint_and_proofs(home, tmp_path, go_verifier):
    with Ledger.open(home) as ledger:
        ledger.apply_many(many_holds(700))
    key, size = cli(home, "key").stdout.strip(), len(stored_bytes(home))

    def go(file):
        return subprocess.run([go_verifier, key, file], capture_output=True, text=True)

    for arguments in (["checkpoint"], *(["prove", id] for id in ("policy", "h300", "c699"))):
        file = save(tmp_path / "evidence", home, *arguments)
        assert go(file).stdout == f"{size}\n"
        file.write_text(
            file.read_text().replace("index ", "index 1").replace(f"\n{size}\n", "\n9\n")
        )
        assert go(file).returncode == 1


def test_the_tiled_tree_is_the_plain_one_however_the_cache_grew(home, monkeypatch):
    monkeypatch.setattr("projections.cache.tree.TILE_EVENTS", 8)
    commands, rng = many_holds(30), random.Random(1)
    with Ledger.open(home) as ledger:
        key, done = checkpoints.verifier_key(*source(home)), []
        assert Checkpoint.open(checkpoints.checkpoint(*source(home), Home(home)), key).size == 0
        while commands:
            count = rng.randint(1, 9)
            done += ledger.apply_many(commands[:count])
            del commands[:count]
            events = stored_bytes(home)
            proof = receipts.prove(*source(home), rng.choice(done)["id"], Home(home))

            assert proof.event == events[proof.position - 1]
            assert proof.check(key)[1:] == (
                len(events),
                merkle.root_of(list(map(event_hash, events))),
            )
    assert cli_json(home, "key") == {"key": str(key)}


def test_a_proof_is_checked_with_no_ledger(scene, tmp_path):
    scene.given(hold("h", ttl_ms=1), wait(seconds=1))
    assert scene.code(hold("big", amount=501)) == "over_limit"
    key = save(tmp_path / "key", scene.home, "key")
    types = {"h": "holdTicket.v1", "h/expired": "holdExpired.v1", "big": "commandRefused.v1"}
    for receipt, event_type in types.items():
        proof = save(tmp_path / "proof", scene.home, "prove", receipt)

        proved = cli_json(tmp_path / "nothing", "verify", "--proof", proof, "--key", key)

        assert (proved["type"], proved["event"]["command"]) == (event_type, receipt)
        extra = b64decode(proof.read_text().splitlines()[1].removeprefix("extra "))
        assert extra == stored_bytes(scene.home)[proved["position"] - 1]
    assert "no command" in cli(scene.home, "prove", "trip", status=1).stderr
    private = ["--proof", proof, "--key", scene.home / "signing.key"]
    assert "PRIVATE" not in cli(scene.home, "verify", *private, status=2).stderr
    assert "--key" in cli(scene.home, "verify", "--proof", proof, status=2).stderr


def test_no_character_of_a_proof_can_change(scene):
    text = str(receipts.prove(*source(scene.home), "plan", Home(scene.home)))
    key = checkpoints.verifier_key(*source(scene.home))
    for index, character in enumerate(text):
        for other in ("", "B" if character == "A" else "A", "1" if character == "0" else "0"):
            with pytest.raises(BadEvidence):
                receipts.open_proof(text[:index] + other + text[index + 1 :], key)


def test_evidence_survives_mail_and_editors(scene, tmp_path):
    files = {name: tmp_path / name for name in ("key", "checkpoint", "prove")}
    for name, file in files.items():
        text = cli(
            scene.home,
            name,
            *["plan"][: name == "prove"],
            env={**os.environ, "PYTHONIOENCODING": "ascii"},
        ).stdout
        file.write_bytes(("\n" + text.rstrip()).replace("\n", " \r\n").encode("utf-8-sig"))

    cli(scene.home, "verify", "--checkpoint", files["checkpoint"], "--key", files["key"])
    cli(
        scene.home,
        "verify",
        "--proof",
        files["prove"],
        "--key",
        files["key"].read_text("utf-8-sig"),
    )


def test_an_auditor_proves_against_a_lodged_checkpoint_with_no_signing_key(scene, tmp_path):
    lodged, key = save(tmp_path / "lodged", scene.home, "checkpoint"), cli(scene.home, "key").stdout
    scene.given(hold("later"))
    (scene.home / "signing.key").unlink()

    proof = save(tmp_path / "proof", scene.home, "prove", "plan", "--checkpoint", lodged)

    assert proof.read_text().endswith(lodged.read_text())
    cli(scene.home, "verify", "--proof", proof, "--key", key)
    assert (
        "signs only" in cli(scene.home, "prove", "later", "--checkpoint", lodged, status=2).stderr
    )
    assert "signing key" in cli(scene.home, "prove", "plan", status=2).stderr


@pytest.mark.parametrize("change", ["cut short", "rewritten", "replaced"])
def test_only_a_lodged_checkpoint_catches_a_thorough_forger(scene, tmp_path, change):
    home, size = scene.home, len(stored_bytes(scene.home))
    scene.given(hold("h"), plan(run="other"))
    scene.ledger.close()
    lodged = save(tmp_path / "lodged", home, "checkpoint")
    if change == "cut short":
        store_bytes(home, stored_bytes(home)[:size])
    elif change == "rewritten":
        events = stored_events(home)
        events[-2].amount = 1
        forge(home, events)
    else:
        shutil.rmtree(home)
        with Ledger.open(home) as ledger:
            ledger.apply_many(many_holds(9))
    if change != "replaced":
        assert "delete the file" in cli(home, "checkpoint", status=1).stderr
        assert "last.checkpoint" in cli(home, "verify", status=1).stdout
        (home / "last.checkpoint").unlink()

    assert "lodged elsewhere" in cli(home, "verify").stdout
    [finding] = cli_json(home, "verify", "--checkpoint", lodged, status=1)["findings"]
    assert finding["kind"] == "checkpoint_differs"
    assert finding["position"] == (size + 1 if change == "cut short" else None)


def test_store_and_topic_are_compared_event_by_event(scene, kafka, tmp_path):
    home, size = scene.home, len(stored_bytes(scene.home))
    scene.given(hold("h"), plan(run="other"))
    cli(home, "relay", *kafka, "--once")
    lodged, relayed = save(tmp_path / "lodged", home, "checkpoint"), len(stored_bytes(home))
    scene.given(plan(run="not relayed"))
    scene.ledger.close()
    elsewhere = tmp_path / "nothing"
    cli(home, "checkpoint")
    assert "is behind" in cli(home, "checkpoint", *kafka, status=2).stderr

    assert cli_json(home, "verify", *kafka)["relayed"] == relayed
    cli(elsewhere, "verify", *kafka, "--topic-only", "--checkpoint", lodged)
    assert "--topic-only" in cli(elsewhere, "verify", *kafka, status=2).stderr
    against = ["prove", "h", "--checkpoint", lodged]
    assert cli(elsewhere, *against, *kafka).stdout == cli(home, *against).stdout
    for question in (["show", "h"], ["history", "--run", "trip"], ["report", "roll-forward"]):
        assert cli_json(elsewhere, *question, *kafka) == cli_json(
            home, *question, "--as-of", relayed
        )

    shutil.rmtree(home / "projections")
    (home / "last.checkpoint").unlink()
    events = stored_events(home)
    events[size + 1].amount = 1
    for count, position in ((len(events), size + 2), (size, size + 1)):
        forge(home, events[:count])
        [finding] = cli_json(home, "verify", *kafka, status=1)["findings"]
        assert (finding["kind"], finding["position"]) == ("topic_differs", position)
