"""Statements as people really get them: the same rows, or a refusal that says what to set."""

import hashlib
import io
import zipfile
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


@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_a_line_break_in_the_first_row(load, ending):
    content = f'Title\nid,state,amount,unit,note\ncafé,held,1234,EUR,"a{ending}b"\n'
    assert load(content + "p/h,applied,5,JPY,\n") == ROWS


def test_a_key_may_first_appear_on_a_late_line(load):
    lines = '{"id": "a\\nb", "state": "released"}\n' * 5000
    lines += '{"id": "p/h", "state": "applied", "amount": 5, "unit": "JPY"}'
    assert load(lines, name="s.jsonl")[-2:] == [("a\nb", "released", None, None), ROWS[1]]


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


JOURNAL = {"columns": {"time": "when"}, "state": "applied", "zone": "Europe/London"}
KINDS = {
    "columns": {"kind": ["type", "flag"]},
    "kinds": {"charge": ["T0* CR"], "refund": ["t07 cr", "back"], "fee": ["T*"], "other": ["*"]},
}


@pytest.mark.parametrize(
    ("cells", "mapping", "expected"),
    [
        ("1000,jpy", ENGLISH, (1000, "JPY")),
        ("1000.00,JPY", ENGLISH, (1000, "JPY")),
        ("1.250,KWD", ENGLISH, (1250, "KWD")),
        ("1.25,KWD", ENGLISH, (1250, "KWD")),
        ("1.250,KWD", EUROPEAN, (1_250_000, "KWD")),
        ("-.62,EUR", ENGLISH, (-62, "EUR")),
        ("1.5,seat", ENGLISH, (150, "seat")),
        ("10,JPY", {**ENGLISH, "scales": {"JPY": 2}}, (1000, "JPY")),
        ("1250,KWD", {"decimal": "."}, (1250, "KWD")),
    ],
)
def test_a_currency_has_its_own_digits(load, cells, mapping, expected):
    content = f"id,state,amount,unit\nh,held,{cells}\n"
    assert load(content, mapping, columns="amount, unit") == [expected]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("21.50,0.00", ("charge", 2150)),
        ("21.50,-", ("charge", 2150)),
        ("0.00,3.00", ("refund", -300)),
        (",-3.00", ("refund", -300)),
        ("0.00,0.00", ("charge", 0)),
    ],
)
def test_the_second_amount_is_money_going_back(load, cells, expected):
    mapping = {"columns": {"amount": ["in", "out"]}, "state": "applied", "unit": "EUR", **ENGLISH}
    assert load(f"id,in,out\nh,{cells}\n", mapping, columns="kind, amount") == [expected]


def test_exact_words_win_and_then_the_longest_pattern(load):
    content = "id,type,flag,amount,unit\na,t01,CR,5,EUR\nb,T07,CR,5,EUR\n,T01,DR,1,EUR\n,x,,1,EUR\n"
    assert load(content, KINDS, columns="id, kind, amount") == [
        ("a", "charge", 5),
        ("b", "refund", -5),
    ]


@pytest.mark.parametrize(
    ("row", "columns", "complaint"),
    [
        ("a,T01,CR,-5,EUR", {}, "wrong way"),
        ("a,,,5,EUR", {}, "the kind ''"),
        ("a,T07,CR,5,EUR", {"direction": "flag"}, "wrong way"),
        ("a,T01,?,5,EUR", {"direction": "flag"}, "`directions`"),
        ("8.815E+15,back,,5,EUR", {}, "rounded"),
        ("a,back,,5,EUR\na,back,,6,EUR", {"row_id": "id"}, "line 3: .* line 2, .* row id, 'a'"),
    ],
)
def test_contradictions_are_refused(load, row, columns, complaint):
    mapping = KINDS | {"columns": KINDS["columns"] | columns}
    with pytest.raises(BadInput, match=complaint):
        load(f"id,type,flag,amount,unit\n{row}\n", mapping)


def test_references_stand_in_for_an_id(load):
    content = "own,parent,state,amount,unit\nr,p,held,1,\np,p,held,1,\nNOTPROVIDED,p,held,1,\n"
    rows = load(content, {"columns": {"ref": ["own", "parent"]}}, columns="id, refs")
    assert rows == [(None, ["r", "p"]), (None, ["p"]), (None, ["p"])]


def test_a_pattern_takes_the_id_out_of_text(load):
    mapping = {"id_pattern": r"order (o\d+)", "skip_rows_without_id": True}
    content = "id,state,amount,unit\norder o1 (order o1),held,1,EUR\nrent,held,1,EUR\n"
    assert load(content, mapping, columns="id") == [("o1",)]
    with pytest.raises(BadInput, match=r"line 4: .* two different ids"):
        load(content + "order o1 and order o2,held,1,EUR\n", mapping)
    with pytest.raises(BadInput, match="`id_pattern` is not valid"):
        load(content, {"id_pattern": "(?<=a)b"})


def test_a_filter_comes_before_the_width_but_hides_no_shifted_row(load):
    mapping = {"only": {"unit": ["eur", "J*"]}}
    assert load(CLEAN + "x,new,?,USD\nTotal,1239\n", mapping) == ROWS
    with pytest.raises(BadInput, match="line 4 has 5 cells"):
        load(CLEAN + "h,held,1,234,EUR\n", mapping)


def test_a_trailing_comma_with_one_reading(load):
    on_header, on_rows = CLEAN.replace("unit", "unit,"), CLEAN.replace("\n", ",\n")
    assert load(on_header) == load(on_rows) == load(on_rows.replace("unit,", "unit")) == ROWS
    with pytest.raises(BadInput, match="line 4 has 5 cells"):
        load(on_header + "h,held,1,234,EUR\n")
    with pytest.raises(BadInput, match="line 2 has 5 cells"):
        load("id,state,amount,unit,\nh,held,1,234,EUR\n")


@pytest.mark.parametrize(
    ("cell", "mapping", "moment"),
    [
        ("2026-07-01 12:00:00 BST", {}, "2026-07-01T11:00Z"),
        ("2026-10-25 01:30 BST", {}, "2026-10-25T00:30Z"),
        ("2026-10-25 01:30 GMT", {}, "2026-10-25T01:30Z"),
        ("01/07/2026 12:00 BST", {"date_format": "%d/%m/%Y %H:%M %Z"}, "2026-07-01T11:00Z"),
        ("Jul 1 12:00 BST 2026", {"date_format": "%b %d %H:%M %Z %Y"}, "2026-07-01T11:00Z"),
        ("1.7.26 12 Asia/Tokyo", {"date_format": "%d.%m.%y %H %Z"}, "2026-07-01T03:00Z"),
        ("2026-07-01 12:00:00 America/New_York", {}, "2026-07-01T16:00Z"),
        ("2026-07-01 12:00:00 +0200", {}, "2026-07-01T10:00Z"),
        ("2026-07-01 12:00:00 GMT+2", {}, "2026-07-01T10:00Z"),
        ("2026-07-01T12:00:00.5Z", {}, "2026-07-01T12:00:00.5Z"),
        ("2026-07-01 12:00 IST", {"abbreviations": {"IST": "+05:30"}}, "2026-07-01T06:30Z"),
        ("2026-07-01 12:00 IST", {}, None),
        ("2026-07-01 12:00:00+99", {}, None),
        ("2026-07-01 12:00:00 PM", {}, None),
        ("2026-07-01 12:00:00 Mars/Olympus", {}, None),
        ("2026-07-01 12:00:00 Eastern", {}, None),
        ("01/07/2026 12:00 PST", {"date_format": "%d/%m/%Y %H:%M %Z"}, None),
        ("", {}, None),
    ],
)
def test_a_zone_is_resolved_or_refused(load, cell, mapping, moment):
    content = f"id,amount,unit,when\nh,1,EUR,{cell}\n"
    if moment is None:
        with pytest.raises(BadInput, match=r"line 2: .* time"):
            load(content, JOURNAL | mapping)
    else:
        rows = load(content, JOURNAL | mapping, columns='"at"')
        assert rows == [(datetime.fromisoformat(moment),)]


@pytest.mark.parametrize("header", ["when_utc", "When (UTC)"])
def test_a_header_may_say_utc(load, header):
    content = f"id,amount,unit,{header}\nh,1,EUR,2026-07-01 12:00\n"
    rows = load(content, JOURNAL | {"columns": {"time": header}}, columns='"at"')
    assert rows == [(datetime.fromisoformat("2026-07-01T12:00Z"),)]


def test_a_journal_rows_key_never_changes(load):
    def key(text):
        return int(hashlib.md5(text.encode()).hexdigest()[:16], 16)

    by_content = key("amount\x1f1\x1eid\x1fh\x1enote\x1fa\nb\x1ewhen\x1f2026-07-01")
    for content in (
        'id,amount,unit,when,note\nh,1,,2026-07-01,"a\nb"\n',
        'Title\r\nNote;WHEN;new;unit;Amount;id\r\n"a\r\nb";2026-07-01;;; 1 ;h\r\n',
    ):
        assert load(content, JOURNAL, columns="row_key, has_row_id") == [(by_content, False)]
        named = JOURNAL | {"columns": {"time": "when", "row_id": ["id", "unit", "amount"]}}
        rows = load(content, named, columns="row_key, has_row_id")
        assert rows == [(key("\x1dh\x1f\x1f1"), True)]


def test_totals_count_every_row_and_hold_none_of_its_text(tmp_path):
    (path := tmp_path / "s.csv").write_text(
        CLEAN + "a,held,2,Ann\nb,held,3,Ben\n,,,\n,held,4,eur\n"
    )
    mapping = StatementMapping(skip_rows_without_id=True)
    with duckdb.connect() as database:
        loading.load(database, path, mapping, tmp_path)
        loaded = loading.load(database, path, mapping, tmp_path)
    assert loaded.rows == 4
    assert list(map(msgspec.structs.astuple, loaded.totals)) == [
        ("charge", "JPY", 1, 5),
        ("held", "EUR", 1, 1234),
        ("held", None, 2, 5),
        ("ignored", "EUR", 1, 4),
    ]


def workbook(*sheets):
    """A tuple is a cell as Excel keeps it: its attributes and its value."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        attributes, value = value if isinstance(value, tuple) else ("", value)
        return f"<c {attributes}><v>{value}</v></c>"

    numbers, data = range(len(sheets)), io.BytesIO()
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="s{n}" sheetId="{n + 1}" r:id="r{n}"/>' for n in numbers)
    links = "".join(
        f'<Relationship Id="r{n}" Type="{kind}/worksheet" Target="worksheets/s{n}.xml"/>'
        for n in numbers
    )
    main = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
    styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs>'
    with zipfile.ZipFile(data, "w") as book:
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr("xl/styles.xml", f"<styleSheet>{styles}</styleSheet>")
        for n, rows in enumerate(sheets):
            xml = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/s{n}.xml", f"<worksheet><sheetData>{xml}</sheetData></worksheet>"
            )
    return data.getvalue()


def test_a_workbook(load):
    mapping = JOURNAL | EUROPEAN | {"date_format": "%d.%m.%Y"}
    header, noon = ["id", "amount", "unit", "when"], ('s="1"', 46204.5)
    rows = [["July"], header, [7, 0.1 + 0.2, "EUR", noon], ["h", "1,50", "EUR", "02.07.2026"]]
    content = workbook([["Notes"]], [], rows)
    assert load(content, mapping, "s.xlsx", 'id, amount, "at"') == [
        ("7", 30, datetime.fromisoformat("2026-07-01T11:00Z")),
        ("h", 150, datetime.fromisoformat("2026-07-01T23:00Z")),
    ]
    for sheets, complaint in (
        ([rows, rows], "both have the header"),
        ([[header, [8815000000000011, 1, "EUR", noon]]], "line 2: a spreadsheet has rounded"),
        ([[header, ["h", ('t="e"', "#REF!"), "EUR", noon]]], "line 2: the amount '#REF!'"),
    ):
        with pytest.raises(BadInput, match=complaint):
            load(workbook(*sheets), mapping, "s.xlsx")
