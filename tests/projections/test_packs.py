"""Evidence packs: what is in them, and what even the key's holder cannot get past `verify`."""

import json
import re
import shutil

import avro.datafile
import avro.io
import msgspec
import pytest

from ledger.home import Home
from ledger.model.canonical import canonical_json
from projections.cache.catching_up import projected
from projections.cache.projector import no_progress
from projections.evidence import checkpoints
from projections.evidence.pack import layout
from projections.evidence.pack.check import verify_pack
from scenario import cli, cli_json, hold, plan, release, source, store_bytes, stored_bytes, wait


@pytest.fixture(scope="module")
def packs(quarter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs")
    for period in ("2026-Q1", "2026-Q2", "2020"):
        cli(quarter, "export", folder / period, "--period", period)
    (folder / "key").write_text(cli(quarter, "key").stdout)
    return folder


def test_packs_verify_offline_and_follow_one_another(packs, home):
    verdicts = [
        cli_json(home, "verify", "--pack", packs / period, "--key", packs / "key")
        for period in ("2026-Q1", "2026-Q2", "2020")
    ]

    assert [verdict["is_closed"] for verdict in verdicts] == [True, False, True]
    closing = packs / "2026-Q1" / layout.CLOSING_CHECKPOINT
    assert closing.read_bytes() == (packs / "2026-Q2" / layout.OPENING_CHECKPOINT).read_bytes()
    opening = (packs / "2026-Q1" / layout.OPENING_STATE).read_text().splitlines()
    assert [json.loads(line)["hold"] for line in opening] == ["carried", "kept"]
    assert not home.exists()


def test_apaches_reader_takes_the_events(packs, quarter):
    with (packs / "2026-Q1/events.avro").open("rb") as file:
        entries = list(avro.datafile.DataFileReader(file, avro.io.DatumReader()))

    listed = cli_json(quarter, "history", "--period", "2026-Q1")
    assert [(e["type"], e["event"]["position"], e["event"]["actor"]) for e in entries] == [
        (row["type"], row["position"], row["actor"]) for row in listed
    ]


def test_another_ledgers_key_does_not_verify_it(packs, scene):
    arguments = ["verify", "--pack", packs / "2026-Q1", "--key", cli(scene.home, "key").stdout]
    assert "it is signed by" in cli(scene.home, *arguments, status=1).stdout


def notary_of(home):
    with projected(*source(home), "new", no_progress) as (projector, _):
        return checkpoints.Notary(Home(home), None, projector)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        (layout.ROLL_FORWARD, '"promoted":600', '"promoted":500', "add up to"),
        (layout.OPENING_STATE, '"amount":20', '"amount":2', "were outstanding"),
        (layout.MANIFEST, '"since":"2026-01', '"since":"2025-11', "first events"),
        (layout.MANIFEST, '"until":"2026-04', '"until":"2026-05', "last events"),
        (layout.MANIFEST, '"since":"2026-01', '"since":"2026-02', "before its period"),
        (layout.MANIFEST, '"until":"2026-04', '"until":"2026-03', "after its period"),
    ],
)
def test_the_signer_cannot_misstate_a_period(packs, quarter, tmp_path, name, old, new, complaint):
    pack = shutil.copytree(packs / "2026-Q1", tmp_path / "pack")
    edit(pack / name, old, new)
    manifest = msgspec.json.decode((pack / layout.MANIFEST).read_bytes())
    content = canonical_json({**manifest, "files": layout.file_digests(pack)})
    notary = notary_of(quarter)
    (pack / layout.MANIFEST).write_bytes(content)
    (pack / layout.SIGNATURE).write_text(notary.sign(layout.signed_text(content)))

    [finding] = verify_pack(pack, notary.key).findings

    assert complaint in finding.message


def test_a_pack_is_tied_to_lodged_checkpoints(scene, tmp_path):
    lodged = {}
    for name in ("before", "inside", "after"):
        scene.given(wait(days=2), plan(run=name))
        lodged[name] = ["--checkpoint", tmp_path / name]
        (tmp_path / name).write_text(cli(scene.home, "checkpoint").stdout)
        scene.given(plan(run=f"{name} too"))
    since, until = (scene.clock.now - wait(days=days) for days in (3, 1))
    period = ["--since", since.isoformat(), "--until", until.isoformat()]
    cli(scene.home, "export", tmp_path / "pack", *period, *lodged["before"])
    verify = ["verify", "--pack", tmp_path / "pack", "--key", cli(scene.home, "key").stdout]

    cli(scene.home, *verify, *lodged["before"], *lodged["inside"])
    assert "export --checkpoint" in cli(scene.home, *verify, *lodged["after"], status=1).stdout
    notary = notary_of(scene.home)
    for name in ("before", "inside"):
        origin, size, *_ = (tmp_path / name).read_text().splitlines()
        (tmp_path / name).write_text(notary.sign(f"{origin}\n{size}\n{'A' * 43}=\n"))
        assert "another history" in cli(scene.home, *verify, *lodged[name], status=1).stdout


def test_nothing_is_overwritten_and_no_broken_log_is_signed(scene, tmp_path):
    assert "exists" in cli(scene.home, "export", scene.home, status=2).stderr
    store_bytes(scene.home, stored_bytes(scene.home)[1:])

    cli(scene.home, "export", tmp_path / "out/pack", status=1)

    assert list(tmp_path.glob("out/*")) == []


def test_the_page_in_a_browser(scene, tmp_path, render):
    hostile = "<script>document.title='ran'</script><img src=x onerror=alert(1)>{{7*7}}"
    scene.given(wait(days=-1))
    scene.given({"op": "reset_clock", "id": "back", "reason": hostile})
    scene.given(hold("<b>h", resource=hostile), {**release("<b>h"), "reason": hostile})
    cli(scene.home, "export", tmp_path / "pack", "--seed", hostile, status=1)

    document = render(tmp_path / "pack/index.html")

    assert not re.search(r"<(script|img|link|iframe)|<b>h", document)
    assert document.count("&lt;script&gt;document.title='ran'&lt;/script&gt;") >= 3
    assert "The audit failed, with 1 finding" in document and "hold &lt;b&gt;h was due" in document
    assert re.findall(r"<b>(\d+)</b>(\w+)", document) == [
        ("0", "opening"), ("1", "issued"), ("0", "promoted"), ("0", "released"), ("0", "expired"),
        ("1", "closing"),
    ]  # fmt: skip
    assert '<rect class="issued"' in document
