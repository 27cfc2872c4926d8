"""The presets, and `specledger statement`."""

import os
import tomllib
from collections import Counter
from datetime import datetime
from pathlib import Path

import duckdb
import pytest

from ledger import BadInput
from reconciliation.statements import loading
from reconciliation.statements.mapping import PRESETS, mapping_of
from scenario import ROOT, cli, cli_json

FOLDER = ROOT / "tests/fixtures/statements"
SAMPLES = {path.stem: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
A1, A2, M1, M2, M3 = (f"88150000000000{n}" for n in (11, 12, 21, 22, 23))
ROWS = {
    "stripe": [
        ("charge", 123_450, "EUR", "2026-03-02T09:00:05", None, ["ch_1"]),
        ("charge", 1000, "JPY", "2026-03-03T23:59:59", None, ["ch_2"]),
        ("charge", 1250, "KWD", "2026-03-04T10:30:00", None, ["ch_3"]),
        ("refund", -2000, "EUR", "2026-03-05T11:00:00", None, ["re_1", "ch_1"]),
        ("fee", -62, "EUR", "2026-03-06T00:00:00", None, None),
    ],
    "adyen": [
        ("charge", 123_450, "EUR", "2026-07-02T07:00:05", "o1", [M1, A1]),
        ("charge", 1000, "JPY", "2026-07-03T21:59:59", "o2", [M2, A2]),
        ("refund", -2000, "EUR", "2026-07-04T08:30:00", "o1", [M3, A1]),
        ("fee", -62, "EUR", "2026-07-05T02:00:00", None, ["Fees July"]),
    ],
    "paypal": [
        ("charge", 123_450, "USD", "2026-01-06T08:00:30", "o1", ["1AA"]),
        ("charge", 1000, "JPY", "2026-01-06T18:00:30", "o2", ["2BB"]),
        ("refund", -2000, "USD", "2026-01-06T20:00:00", "o1", ["3CC", "1AA"]),
    ],
    "camt053": [
        ("charge", 2000, "EUR", "2026-03-02T00:00:00", "o1", ["B1"]),
        ("charge", 1000, "EUR", "2026-03-02T00:00:00", None, ["B1"]),
        ("charge", 1000, "EUR", "2026-03-02T00:00:00", None, ["B1"]),
        ("chargeback", -500, "EUR", "2026-03-02T11:00:00", "o0", ["RF18", "B1"]),
        ("fee", -62, "EUR", "2026-03-02T00:00:00", None, ["B2"]),
    ],
}


@pytest.fixture
def load(tmp_path):
    def load(preset, old="", new="", column="row_key", **stated):
        assert old in SAMPLES[preset]
        (path := tmp_path / "file").write_text(SAMPLES[preset].replace(old, new), encoding="utf-8")
        with duckdb.connect() as database:
            mapping = mapping_of("psp", {"preset": preset, **stated})
            loaded = loading.load(database, path, mapping, tmp_path)
            values = database.execute(f"SELECT {column} FROM statement").fetchall()
        return loaded, [value for (value,) in values]

    return load


@pytest.mark.parametrize("preset", PRESETS)
def test_show_needs_no_ledger(tmp_path, preset):
    [file] = FOLDER.glob(f"{preset}.*")
    rows = cli_json(tmp_path / "none", "statement", "show", file, "--preset", preset)
    assert [tuple((row | {"at": row["at"][:19]}).values()) for row in rows] == ROWS[preset]
    assert not (tmp_path / "none").exists()


def test_a_printed_preset_can_be_pasted(tmp_path):
    printed = cli(tmp_path, "statement", "preset", "adyen").stdout
    settings = f'[downstreams.psp]\ntools = ["pay@1"]\n[downstreams.psp.statement]\n{printed}'
    (tmp_path / "specledger.toml").write_text(settings)
    rows = cli_json(tmp_path, "statement", "show", FOLDER / "adyen.csv", "--source", "psp")
    assert [row["amount"] for row in rows] == [row[1] for row in ROWS["adyen"]]
    assert mapping_of("psp", tomllib.loads(printed)) == mapping_of("psp", {"preset": "adyen"})


def test_settings_lie_over_a_preset():
    mapping = mapping_of("psp", {"preset": "stripe", "columns": {"ref": ["charge_id"]}})
    assert (mapping.columns.ref, mapping.columns.amount) == (["charge_id"], "gross")
    with pytest.raises(BadInput, match=r"psp.statement\]: there is no preset \['x'\]"):
        mapping_of("psp", {"preset": ["x"]})


def test_only_stripes_plain_created_follows_the_zone(load):
    hour = {"column": 'hour("at")', "zone": "Asia/Tokyo"}
    assert load("stripe", **hour)[1][0] == 9
    assert load("stripe", "created_utc", "created", **hour)[1][0] == 0


FROM_TO = (
    "<FrToDt><FrDtTm>2026-02-01T00:00:00</FrDtTm><ToDtTm>2026-03-02T23:59:59</ToDtTm></FrToDt>"
)


@pytest.mark.parametrize(
    ("preset", "change", "start", "end"),
    [
        ("paypal", (), "2026-01-06T08:00Z", "2026-01-07T08:00Z"),
        ("camt053", (), "2026-03-01T23:00Z", "2026-03-02T23:00Z"),
        ("camt053", ("PRCD", "OPBD"), "2026-02-28T23:00Z", "2026-03-02T23:00Z"),
        ("camt053", ("<Acct>", FROM_TO + "<Acct>"), "2026-01-31T23:00Z", "2026-03-02T23:00Z"),
    ],
)
def test_a_files_own_period(load, preset, change, start, end):
    loaded, _ = load(preset, *change, zone="Europe/Berlin")
    assert loaded.period == tuple(map(datetime.fromisoformat, (start, end)))


def test_a_banks_entries_are_distinct_and_the_same_when_sent_again(load):
    _, keys = load("camt053")
    assert len(set(keys)) == 4
    assert load("camt053", "<Id>first</Id>", "<Id>again</Id>")[1] == keys


def test_a_banks_free_text_can_give_the_id(load):
    _, ids = load("camt053", column="id", columns={"id": "Text"}, id_pattern=r"\bo\d+")
    assert ids == [None, "o2", None, None]


def test_a_batch_that_does_not_add_up_is_one_row(load):
    assert load("camt053", ">20.00<", ">19.00<", "amount")[1] == [4000, -500]


def test_balances_that_do_not_tie_are_a_warning(load, caplog):
    load("camt053")
    assert not caplog.text
    load("camt053", "24.38", "25.38")
    assert "do not tie" in caplog.text


@pytest.mark.parametrize(
    ("preset", "old", "new", "complaint"),
    [
        ("adyen", "CEST", "IST", "line 2: the time .* `abbreviations`"),
        ("adyen", "EUR,20.00,,", "EUR,,20.00,", "line 4: .* wrong way"),
        ("adyen", A1, f"{A1}.0", "line 2: a spreadsheet has"),
        ("adyen", A1, f'"{int(A1):,}"', "line 2: a spreadsheet has"),
        ("stripe", "jpy", "jpy.", "line 3: the unit 'jpy.'"),
        ("stripe", "1234.50", "", "line 2: .* no amount"),
        ("stripe", "txn_2", "txn_1", "same row id"),
        ("paypal", '"FF",3\n', "", "FH row on line 2 has no footer"),
        ("paypal", '"RF","USD",123450,2000,0,0\n"RC",3\n', "", "RH row on line 1 has no footer"),
        ("paypal", '"SC",3', '"SC",4', "counts '4' rows, but there are 3"),
        ("paypal", '"CR",123450', '"CR",1234.50', "line 5: .* not plain digits"),
        ("paypal", '"CR",100000', '"CR",100050', "line 6: the amount"),
        ("camt053", "</Document>", "", "cannot be read as camt.053"),
        ("camt053", "<Document", '<!DOCTYPE d [<!ENTITY e "e">]><Document', "cannot be read"),
        ("camt053", "BkToCstmrStmt", "BkToCstmrAcctRpt", "not camt.053"),
        ("camt053", ">.62<", ">0,62<", "entry 3: the amount"),
        ("camt053", ">.62<", ">0.625<", "entry 3: the amount"),
    ],
)
def test_what_is_damaged_is_refused(load, preset, old, new, complaint):
    with pytest.raises(BadInput, match=complaint):
        load(preset, old, new)


@pytest.mark.parametrize(
    ("preset", "name", "totals"),
    [
        (
            "stripe",
            "stripe-payout-itemized.csv",
            {"charge USD": 86400, "refund USD": -4500, "chargeback USD": -12000}
            | {"fee USD": -50, "other USD": 1260},
        ),
        (
            "adyen",
            "adyen-settlement-excerpt.csv",
            {"charge USD": 214780, "charge EUR": 30490, "refund USD": -8953, "payout USD": -231170},
        ),
        (
            "camt053",
            "camt053-v02-abnamro.xml",
            {"charge EUR": 2800, "refund EUR": -600, "chargeback EUR": -92200},
        ),
    ],
)
def test_public_samples(tmp_path, preset, name, totals):
    if "PROVIDER_TEST_DATA" not in os.environ:
        pytest.skip("PROVIDER_TEST_DATA is not set")
    file, found = Path(os.environ["PROVIDER_TEST_DATA"], name), Counter()
    for row in cli_json(tmp_path, "statement", "show", file, "--preset", preset):
        found[f"{row['kind']} {row['unit']}"] += row["amount"]
    assert found == totals
