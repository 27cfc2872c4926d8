"""Checks on public data, which is not part of the project. docs/development.md says where it is."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pytest

from ledger.log.avro import Schema
from scenario import cli, cli_json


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
    assert schema.encode(SimpleNamespace(**record)) == message


@pytest.mark.parametrize("name", ["weather.avro", "weather-deflate.avro"])
def test_apaches_records(avro_data, name):
    records = [json.loads(line) for line in (avro_data / "weather.json").read_text().splitlines()]
    with (avro_data / name).open("rb") as file:
        [block] = fastavro.block_reader(file)
    schema = Schema(json.dumps(block.writer_schema))

    encoded = [schema.encode(SimpleNamespace(**record)) for record in records]

    assert b"".join(data[10:] for data in encoded) == block.bytes_.getvalue()
    assert [schema.decode(data) for data in encoded] == records


def test_the_hotel_bookings_balance_from_the_topic_alone(home, tmp_path, kafka):
    cli(home, "import", given_path("HOTEL_HISTORY"))
    cli(home, "relay", *kafka, "--once")

    report = cli_json(tmp_path / "empty", "audit", *kafka)

    assert list(report["holds"].values()) == [119_390, 75_166, 43_017, 1_207, 0]
    assert list(report["amounts"]["EUR"].values())[1:] == [
        2_599_632_421,
        1_627_775_611,
        44_948_101,
        0,
    ]
    assert report == cli_json(home, "audit")
