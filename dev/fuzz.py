"""Fuzz our parsers with atheris: `python dev/fuzz.py [SECONDS] [TARGET...]`.

A target takes any bytes, and gives a value or raises our own error. tests/test_parsers.py runs
the same ones with hypothesis.
"""

import io
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.errors import SpecledgerError
from ledger.inputs import jsonl
from ledger.inputs.checking import Checker
from ledger.log import catalog, chain, codec
from ledger.proofs import merkle
from ledger.proofs.notes import Signer, VerifierKey, open_note
from ledger.proofs.tlog import Checkpoint, Proof
from projections.evidence.pack import container
from reconciliation.statements import camt, cells, loading, paypal
from reconciliation.statements.mapping import StatementMapping, mapping_of

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
SIGNER = Signer("example.org/log", Ed25519PrivateKey.from_private_bytes(bytes(32)))
INPUT_SECONDS_MAX = 10
_MAPPINGS = [
    mapping_of("fuzz", stated)
    for stated in (
        {},
        {"decimal": ",", "scale": 2, "encoding": "cp1252", "negate": True},
        {"decimal": ".", "scale": 2, "columns": {"time": "at"}, "zone": "Europe/Berlin"},
        {"encoding": "utf-16", "unit": "EUR", "columns": {"id": ["id", "at"]}},
        {"preset": "adyen"},
        {"preset": "camt053"},
        {"preset": "paypal"},
    )
]
_SUFFIXES = (".csv", ".jsonl", ".parquet")


class Target(NamedTuple):
    parse: Callable[[bytes], object]
    # Sound inputs, from which damaged ones are made.
    samples: Callable[[], list[bytes]]

    def check(self, data: bytes) -> None:
        with suppress(SpecledgerError):
            self.parse(data)


def parse_commands(data: bytes) -> None:
    """A fault is a result here, so not even our own error may escape."""
    for imported in (False, True):
        try:
            check = Checker(imported=imported).check_many
            msgspec.json.encode(list(jsonl.apply_lines(io.BytesIO(data), check)))
        except SpecledgerError as error:
            raise AssertionError("a bad line stopped the stream") from error


def parse_frame(data: bytes) -> None:
    header = chain.header_of(data)
    chain.Chain(1).explain(data, data)
    event = codec.decode(data, header.position if header else 1)
    assert codec.decode(codec.encode(event), event.position) == event


def parse_container(data: bytes) -> object:
    with _file(data, ".avro") as path:
        return list(container.read_events(path, 1))


def parse_key(data: bytes) -> None:
    assert str(VerifierKey.parse(_text(data))) == _text(data).strip()


def parse_note(data: bytes) -> None:
    # The signature covers the text, so nothing else may open.
    assert open_note(_text(data), SIGNER.key) == str(_checkpoint())


def parse_checkpoint(data: bytes) -> None:
    """It is signed first, or no damage would get past the signature."""
    note = SIGNER.sign(text := data.decode(errors="replace"))
    assert text.startswith(str(Checkpoint.open(note, SIGNER.key)))


def parse_proof(data: bytes) -> None:
    proof = Proof.parse(_text(data))
    assert str(proof) == _text(data)
    proof.check(SIGNER.key)
    assert proof.event == events()[proof.position - 1]


def parse_cells(data: bytes) -> object:
    """A statement's Python half, which is far quicker than the whole."""
    with _statement(data) as (path, mapping):
        if mapping.format is not None:
            read = camt.read_camt if mapping.format == "camt053" else paypal.read_paypal
            return list(read(path, mapping).rows)
        if path.suffix == ".jsonl":
            return list(cells.read_json(path, mapping).rows)
        return list(cells.read_csv(path, mapping, cells.csv_header(path, mapping)).rows)


def parse_statement(data: bytes) -> object:
    with _statement(data) as (path, mapping), _database().cursor() as database:
        return loading.load(database, path, mapping, path.parent)


@cache
def events() -> list[bytes]:
    path = FIXTURES / "format-1-evidence/pack/events.avro"
    return [data for _, _, data in container.read_events(path, 1)]


def _commands() -> list[bytes]:
    trails = sorted(FIXTURES.glob("*/trail.jsonl"))
    lines = (line for path in trails for line in path.read_bytes().splitlines())
    by_op = {(command := json.loads(line)["command"])["op"]: command for line in lines}
    dated = {**by_op["set_plan"], "at": "2026-03-01T12:00:00+01:00"}
    return [json.dumps(command).encode() for command in (*by_op.values(), dated)]


def _frames() -> list[bytes]:
    return list({catalog.name_of(data, 1): data for data in events()}.values())


def _containers() -> list[bytes]:
    with _file(b"", ".avro") as path:
        container.write_events(path, 1, [events()[:2], _frames()], catalog.names())
        return [path.read_bytes()]


def _subtree(start: int, end: int) -> bytes:
    return merkle.root_of([chain.event_hash(data) for data in events()[start:end]])


@cache
def _checkpoint() -> Checkpoint:
    return Checkpoint(SIGNER.key.name, 7, _subtree(0, 7))


def _proofs() -> list[bytes]:
    note = SIGNER.sign(str(_checkpoint()))
    paths = {index: merkle.inclusion_path(index, 7, _subtree) for index in (0, 3, 6)}
    return [str(Proof(events()[n], n + 1, path, note)).encode() for n, path in paths.items()]


def _text_statements() -> list[bytes]:
    rows = 'id,state,amount,unit,at\nh,held,12,EUR,2026-03-01 12:00\n"p/é",applied,5,JPY,\n'
    line = b'{"id": "h", "state": "held", "amount": 12.50, "unit": "EUR", "at": "2026-03-01"}\n'
    european = "March\n" + rows.replace(",", ";").replace(";12;", ";-1.234,50;").replace(
        "5;", "-5;"
    )
    return [
        b"\0\0" + rows.encode(),
        b"\0\1" + european.encode("cp1252"),
        b"\0\2" + rows.replace("JPY,", "JPY,2026-03-02").encode(),
        b"\0\3" + rows.encode("utf-16"),
        b"\1\0" + line.replace(b"12.50", b"12"),
        b"\1\2" + line,
        b"\0\4" + (FIXTURES / "statements/adyen.csv").read_bytes(),
        b"\0\5" + (FIXTURES / "statements/camt053.xml").read_bytes(),
        b"\0\6" + (FIXTURES / "statements/paypal.csv").read_bytes(),
    ]


def _statements() -> list[bytes]:
    with _file(b"", ".parquet") as path:
        row = "SELECT 'h' AS id, 'held' AS state, 12 AS amount, 'EUR' AS unit"
        _database().sql(row).write_parquet(str(path))
        return [*_text_statements(), b"\2\0" + path.read_bytes()]


@contextmanager
def _statement(data: bytes) -> Iterator[tuple[Path, StatementMapping]]:
    """The first two bytes pick the kind of file and the mapping."""
    kind, mapping = data[:2].ljust(2, b"\0")
    with _file(data[2:], _SUFFIXES[kind % len(_SUFFIXES)]) as path:
        yield path, _MAPPINGS[mapping % len(_MAPPINGS)]


@contextmanager
def _file(data: bytes, suffix: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"input{suffix}")).write_bytes(data)
        yield path


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")  # As an argument that is not UTF-8 arrives.


TARGETS = {
    "commands": Target(parse_commands, _commands),
    "frames": Target(parse_frame, _frames),
    "containers": Target(parse_container, _containers),
    "keys": Target(parse_key, lambda: [str(SIGNER.key).encode()]),
    "notes": Target(parse_note, lambda: [SIGNER.sign(str(_checkpoint())).encode()]),
    "checkpoints": Target(parse_checkpoint, lambda: [str(_checkpoint()).encode()]),
    "proofs": Target(parse_proof, _proofs),
    "cells": Target(parse_cells, _text_statements),
    "statements": Target(parse_statement, _statements),
}


def fuzz(name: str, options: list[str]) -> None:
    """It ends the process."""
    import atheris

    ours = ("ledger.", "projections.evidence.pack", "reconciliation.")
    for module in [module for key, module in sys.modules.items() if key.startswith(ours)]:
        owners = (module, *(each for each in vars(module).values() if isinstance(each, type)))
        members = (member for owner in owners for member in vars(owner).values())
        for function in {id(f): f for f in (getattr(m, "__func__", m) for m in members)}.values():
            if getattr(function, "__code__", None) and function.__module__ == module.__name__:
                atheris.instrument_func(function)
    atheris.Setup([name, *options], TARGETS[name].check)
    atheris.Fuzz()


def main(seconds: str = "20", *names: str) -> int:
    """Each target has a process of its own. An input that fails it is kept."""
    failures = 0
    for name in names or TARGETS:
        kept = Path(tempfile.gettempdir(), f"specledger-fuzz-{name}-")
        with tempfile.TemporaryDirectory() as corpus:
            for number, sample in enumerate(TARGETS[name].samples()):
                Path(corpus, str(number)).write_bytes(sample)
            options = [corpus, f"-max_total_time={int(seconds)}", f"-timeout={INPUT_SECONDS_MAX}"]
            options += ["-seed=1", "-print_final_stats=1", f"-artifact_prefix={kept}"]
            command = [sys.executable, __file__, "--one", name, *options]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        count = re.search(r"number_of_executed_units: (\d+)", done.stderr)
        verdict = "FAILED" if done.returncode else "ok"
        print(f"{name}: {verdict}, {int(count[1]) if count else 0:,} executions", flush=True)
        if done.returncode:
            print(done.stdout[-3_000:], done.stderr[-1_000:], sep="\n", flush=True)
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        fuzz(sys.argv[2], sys.argv[3:])
    sys.exit(main(*sys.argv[1:]))
