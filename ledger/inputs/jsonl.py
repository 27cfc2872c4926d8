"""Applying a stream of JSON Lines, in bounded memory."""

import json
import math
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import Any

import msgspec

from ledger.errors import BadInput
from ledger.model.parsing import COMMAND_BYTES_MAX, COMMIT_COMMANDS_MAX, DEPTH_MAX, Invalid
from ledger.model.results import Result

# Escapes and spaces can make a line several times longer than its command.
LINE_BYTES_MAX = 8 * COMMAND_BYTES_MAX
_READ_BYTES = 2**20
_DECODER = msgspec.json.Decoder()
_encode = msgspec.json.Encoder(decimal_format="number").encode


def apply_lines(
    stream: BufferedIOBase, apply_many: Callable[[list[object]], list[Result]]
) -> Iterator[list[tuple[int, Result]]]:
    """Yield (line number, result) pairs a commit at a time. Blank lines give none."""
    first = 1
    for lines in _available_lines(stream):
        numbered = [(n, line) for n, line in enumerate(lines, first) if line and not line.isspace()]
        first += len(lines)
        commits = math.ceil(len(numbered) / COMMIT_COMMANDS_MAX)
        for k in range(commits):  # Commits are of even size, so that none is a costly remainder.
            group = numbered[k * len(numbered) // commits : (k + 1) * len(numbered) // commits]
            values = [_value_or_fault(line) for _, line in group]
            applied = iter(apply_many([v for v in values if not isinstance(v, Invalid)]))
            results = [v.result(None) if isinstance(v, Invalid) else next(applied) for v in values]
            yield [
                (n, result if result["ok"] else _located(result, n))
                for (n, _), result in zip(group, results, strict=True)
            ]


def parse_json(data: bytes, decoder: msgspec.json.Decoder[Any] = _DECODER) -> object:
    """Strict JSON in UTF-8: a repeated key is ambiguous, so it is a fault."""
    try:
        value = decoder.decode(data)
        # A repeated key loses its quotes in decoding, so search slowly only if quotes are missing.
        if _encode(value).count(b'"') != data.count(b'"') or b"\\u0022" in data:
            json.loads(data, object_pairs_hook=_refuse_repeated_keys)
    except UnicodeDecodeError:
        raise Invalid("", "not UTF-8: save the file as UTF-8") from None
    except RecursionError:
        raise Invalid("", f"nested over {DEPTH_MAX} deep") from None
    except ArithmeticError:  # From a decoder that makes decimals.
        raise Invalid("", "a number is out of range") from None
    except msgspec.DecodeError as error:
        problem = str(error).removeprefix("JSON is malformed: ").lower()
        raise Invalid("", f"expected one whole JSON value in UTF-8: {problem}") from None
    return value


def _refuse_repeated_keys(pairs: list[tuple[str, object]]) -> None:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise Invalid(key, "this key is given twice")


def _value_or_fault(line: bytes) -> object:
    if len(line) > LINE_BYTES_MAX:
        return Invalid("", "the line is over 2 MiB, and a command's limit is 256 KiB")
    try:
        return parse_json(line)
    except Invalid as fault:
        return fault


def _located(result: Result, line: int) -> Result:
    if result["code"] != "invalid":
        return result
    return {**result, "message": f"line {line}: {result['message']}", "line": line}


def _available_lines(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """Lines as they arrive, so a program that writes one and waits gets its result."""
    partial = b""
    while True:
        try:
            block = stream.read1(_READ_BYTES)
        except OSError as error:
            raise BadInput(f"cannot read the input: {error.strerror}") from error
        *lines, partial = (partial + (block or b"\n")).split(b"\n")
        if len(partial) > LINE_BYTES_MAX:
            partial = b"?" * (LINE_BYTES_MAX + 1)  # Only the line's length matters now.
        # Files that were joined have a BOM at each seam.
        yield [line.removeprefix(BOM_UTF8) for line in lines]
        if not block:
            return
