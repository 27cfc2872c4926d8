"""Statements as people really get them: the same rows, or a refusal that says what to set."""

from datetime import datetime

import duckdb
import msgspec
import pytest

from ledger import BadInput
from reconciliation.statements import loading
from reconciliation.statements.mapping import StatementMapping

CLEAN = "id,state,amount,unit\ncafé,held,1234,EUR\np/h,applied,5,JPY\n"
ROWS = [("café", "held", 1234, "EUR"), ("p/h", "applied", 5, "JPY")]
EUROPEAN = {"decimal": ",", "scale": 2}
ENGLISH = {"decimal": ".", "scale": 2}


@pytest.fixture
def load(tmp_path):
    def load(content, mapping=None, name="s.csv", columns="id, state, amount, unit"):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with duckdb.connect() as database:
            loading.load(database, path, msgspec.convert(mapping or {}, StatementMapping), tmp_path)
            return database.execute(f"SELECT {columns} FROM statement").fetchall()

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,,,\n", '\n""\n \n')),
        CLEAN.replace("\n", "\r\n", 1),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", " ;\xa0")),
        'The "March" statement; by id, state\n\nAccount:,7\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,state,amount,unit", " ID ,State,AMOUNT , Unit"),
        CLEAN.replace("held", " HELD").replace("1234", '"+1234"'),
        'note,unit,amount,state,id\n"a, ""b""\nc",EUR,1234,held,café\n,JPY,5,applied,p/h\n',
    ],
    ids=repr,
)
def test_the_same_rows(load, content):
    assert load(content) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_must_be_declared(load, encoding):
    assert load(CLEAN.encode(encoding), {"encoding": encoding}) == ROWS
    with pytest.raises(BadInput, match="`encoding`"):
        load(CLEAN.encode(encoding))


def test_a_rows_own_unit_beats_the_mappings(load):
    assert load(CLEAN, {"unit": "USD"}) == ROWS


def test_json_lines(load):
    lines = (
        '\ufeff{"ID": "café", "state": "held", "amount": 12.34, "unit": "EUR"}\r\n\r\n'
        '{"id": 7, "state": "applied", "amount": 92233720368547758.07, "unit": "EUR"}\n'
        '{"id": "x", "state": "released"}'
    )
    assert load(lines, EUROPEAN, "s.jsonl") == [
        ROWS[0],
        ("7", "applied", 2**63 - 1, "EUR"),
        ("x", "released", None, None),
    ]


@pytest.mark.parametrize(
    ("amount", "mapping"),
    [("1234", {}), ("'12,34'", EUROPEAN), ("12.34", EUROPEAN), ("1234::DOUBLE", None)],
)
def test_parquet(load, tmp_path, amount, mapping):
    row = f"SELECT 'café' AS \"Id \", 'held' state, {amount} amount, 'EUR' unit"
    duckdb.execute(f"COPY ({row}) TO '{tmp_path}/s.parquet'")
    if mapping is None:
        with pytest.raises(BadInput, match="float"):
            load(None, name="s.parquet")
    else:
        assert load(None, mapping, "s.parquet") == ROWS[:1]


@pytest.mark.parametrize(
    ("cell", "mapping", "amount"),
    [
        ("1.234,56\xa0€", EUROPEAN, 123_456),
        ("-1 234,5", EUROPEAN, -123_450),
        ("1.234", EUROPEAN, 123_400),
        ("EUR 0,07", EUROPEAN, 7),
        ("(€1,234.56)", ENGLISH, -123_456),
        ("1'234.500-", {**ENGLISH, "negate": True}, 123_450),
        ("12", {**ENGLISH, "scales": {"eur": 0}}, 12),
        ("1,234.0", {"decimal": "."}, 1234),
        ("007", {}, 7),
        ("1.234", {}, None),
        ("1,234", {}, None),
        ("12.00", {}, None),
        ("1e3", {}, None),
        ("0x10", {}, None),
        ("1_000", {}, None),
        (str(2**63), {}, None),
        ("12.34", EUROPEAN, None),
        ("0.123", EUROPEAN, None),
        ("1.234", ENGLISH, None),
        ("12.00 USD", ENGLISH, None),
        ("$12.00", ENGLISH, None),
        ("1€500", ENGLISH, None),
        ("50¢", ENGLISH, None),
        ("(12.00", ENGLISH, None),
    ],
)
def test_amounts_are_exact_or_refused(load, cell, mapping, amount):
    content = f'id,state,amount,unit\n\nh,held,"{cell}",EUR\n'
    if amount is None:
        with pytest.raises(BadInput, match=r"line 3: the amount .* Set `decimal` and `scale`"):
            load(content, mapping)
    else:
        assert load(content, mapping, columns="amount") == [(amount,)]


@pytest.mark.parametrize(
    ("cell", "mapping", "moment"),
    [
        ("2023-08-22T10:00:00+02:00", {}, "2023-08-22T08:00Z"),
        ("2023-08-22 10:00", {"zone": "Europe/Berlin"}, "2023-08-22T08:00Z"),
        ("22.08.23", {"date_format": "%d.%m.%y", "zone": "Europe/Berlin"}, "2023-08-21T22:00Z"),
        ("05/03/2021 10:00 -0100", {"date_format": "%m/%d/%Y %H:%M %z"}, "2021-05-03T11:00Z"),
        ("2023-08-22 10:00", {}, None),
        ("22.08.23", {"zone": "UTC"}, None),
        ("13/25/2021", {"date_format": "%m/%d/%Y", "zone": "UTC"}, None),
        ("22.08.23", {"date_format": "%d.%m.%Y", "zone": "UTC"}, None),
    ],
)
def test_times_are_declared_or_refused(load, cell, mapping, moment):
    content = f"id,state,amount,unit,when\nh,held,1,EUR,{cell}\n"
    mapping = {"columns": {"time": "when"}, **mapping}
    if moment is None:
        with pytest.raises(BadInput, match=r"line 2: the time .* `date_format` and `zone`"):
            load(content, mapping)
    else:
        assert load(content, mapping, columns='"at"') == [(datetime.fromisoformat(moment),)]


def test_a_mapping_names_columns_and_words(load):
    content = "Our Ref;Status;In;Out\nh;Paid;1,5;\n;Paid;;9\ng;Void;;2\nf;Draft;x;\n"
    mapping = {
        "columns": {"id": "our_ref", "state": "status", "amount": ["In", "Out"]},
        "states": {"applied": ["paid"], "released": ["VOID"], "ignored": ["draft"]},
        "unit": "EUR",
        **EUROPEAN,
    }
    with pytest.raises(BadInput, match=r"line 3: .*`skip_rows_without_id"):
        load(content, mapping)
    mapping["skip_rows_without_id"] = True
    assert load(content, mapping) == [("h", "applied", 150, "EUR"), ("g", "released", 200, "EUR")]
    with pytest.raises(BadInput, match="120 / 100"):
        load(content + "e;Paid;120;100\n", mapping)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("s.csv", "", "empty"),
        ("s.csv", "<html>Please log in</html>", "download may have failed"),
        ("s.csv", CLEAN.replace("unit", "currency"), "`columns.unit`"),
        ("s.csv", "id,state,amount,unit,Amount\n", "two columns"),
        ("s.csv", CLEAN + "h,held,1,234,EUR\n", "line 4 has 5 cells"),
        ("s.csv", "id,state,unit,amount,note\nh,applied,EUR,1,234,\n", "line 2 has 6 cells"),
        ("s.csv", "g,held,1,EUR\n" + CLEAN, "line 1 looks like a row"),
        ("s.csv", CLEAN + "h,held,12", "line 4 has 3 cells"),
        ("s.csv", CLEAN + '"h,held,1,EUR\ng,held,1,EUR\n', "line 4 is not valid CSV"),
        ("s.csv", CLEAN + "h,paid,1,EUR\n", "line 4: the state 'paid'"),
        ("s.csv", CLEAN + "x" * 2000 + ",held,1,EUR\n", "line 4: .* too long"),
        ("s.jsonl", '{"id": "h", "state": "held"}\n{"id": "g", "sta', "line 2"),
        ("s.jsonl", '{"id": "h", "state": "held", "id": "g"}', "given twice"),
        ("s.jsonl", '{"id": "h", "state": "held", "cents": 5}', "`columns.amount`"),
        ("s.jsonl", "[]", "one JSON object"),
        ("s.parquet", CLEAN, "not Parquet"),
        ("s.xlsx", "", "save it as CSV"),
    ],
)
def test_what_is_ragged_or_unclear_is_refused(load, name, content, complaint):
    with pytest.raises(BadInput, match=complaint):
        load(content, name=name)
