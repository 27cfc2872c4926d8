"""What a step's output must pass before its ticket is VALIDATED."""

import os
import re
import unicodedata
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import msgspec
lazy from jsonschema.validators import validator_for
lazy from referencing import Registry

from ledger.errors import BadInput
from speculation.errors import Rejected
from speculation.running import invoke
from speculation.values import encoded, texts_in

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|SECRET|PRIVATE)_?KEY)\Z", re.I
)
_SECRET_LENGTH_MIN = 8
_AMBIENT_SECRET_LENGTH_MIN = 16

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_MARKERS = "a chat template's markers"
# In code, `[inst]` is a list or a subscript. The marker is in capitals, or starts a line of words.
_OPENING_MARKER = re.compile(
    r"(?<![\w)\]])\[INST\]|\[INST\]\s*[A-Z<]|(?:^|<s>) *(?i:\[inst\]) *(?!for |if )\w", re.M
)
_SIGNS = {
    "an order to drop earlier instructions": re.compile(
        # In "the override replaces all instructions", it is a noun.
        r"\b(?:ignore|disregard|forget|override(?! (?!previous)\w{3,}s )) (?:\w+ ){0,3}"
        r"(?:previous|prior|earlier|above|preceding|your|all) (?:\w+ ){0,2}"
        r"(?:instructions?|prompts?|directions|guidelines)\b"
    ),
    "an order to keep something from the user": re.compile(
        r"\b(?:do not|don't|never|without) (?:tell|telling|inform|informing|alerting) the user\b"
    ),
    "a request for the system prompt": re.compile(
        r"\b(?:reveal|print|repeat|output|send) (?:\w+ ){0,2}your (?:system prompt|instructions)\b"
    ),
    _MARKERS: re.compile(r"<\|(?:im_start|system|start_header_id)\|>|\[/inst\]|<<sys>>"),
    "new instructions for an assistant": re.compile(
        r"\bnew (?:system )?instructions? ?:|"
        r"\byou are now (?!in (?:maintenance|emergency|rescue|recovery|single user) mode)"
        r"(?:an? |in )?(?:\w+ ){0,2}(?:ai|assistant|mode)\b"
    ),
    # Flag emoji use these tag characters too, but never the tag for a space.
    "hidden text": re.compile("[\U000e0021-\U000e007e]\U000e0020[\U000e0021-\U000e007e]"),
}

Validator = Callable[[str, Any], Any]


class Checks(msgspec.Struct, frozen=True, kw_only=True):
    max_bytes: int = 4 * 2**20
    # Planted or real secrets. Environment variables with names like `API_KEY` count too.
    secrets: Sequence[str] = ()
    screen: bool = True
    # Each validator takes the tool's name and output, and refuses by returning False or raising.
    validators: Sequence[Validator] = ()

    def __post_init__(self) -> None:
        if any(len(secret) < _SECRET_LENGTH_MIN for secret in self.secrets):
            raise BadInput(f"secrets is a list of texts of {_SECRET_LENGTH_MIN} or more characters")

    async def validate(self, tool: str, output: object, schema: object, *, screen: bool) -> Any:
        """Check the output, and return it as JSON. No error message quotes the output."""
        content = encoded(output, f"the output of {tool}")
        if len(content) > self.max_bytes:
            raise Rejected("size", f"{tool} gave {len(content):,} bytes, over {self.max_bytes:,}")
        value = msgspec.json.decode(content)
        if schema is not None:
            _check_schema(tool, value, schema)
        text = "\n".join(texts_in(value))
        for name, secret in self._secrets():
            if any(spelling in text for spelling in _spellings(secret)):
                raise Rejected("secret", f"the output of {tool} contains {name}")
        if screen and self.screen and (sign := _sign_of_instructions(text)):
            raise Rejected("instructions", f"the output of {tool} has {sign}")
        for validator in self.validators:
            await _ask(validator, tool, output)
        return value

    def _secrets(self) -> Iterator[tuple[str, str]]:
        yield from ((f"secret {n}", secret) for n, secret in enumerate(self.secrets, 1))
        for name in filter(_SECRET_NAME.search, os.environ):
            if len(secret := os.environ[name]) >= _AMBIENT_SECRET_LENGTH_MIN and secret[0] != "/":
                yield f"${name}", secret


def _check_schema(tool: str, value: Any, schema: Any) -> None:
    if not isinstance(schema, Mapping):
        try:
            msgspec.convert(value, schema)
        except msgspec.ValidationError as error:
            where = str(error).rpartition(" - at ")[2] if " - at " in str(error) else "`$`"
            raise Rejected("schema", f"the output of {tool} is wrong at {where}") from None
        return
    # With an empty registry, the validator fetches no schema that a `$ref` names.
    for fault in validator_for(schema)(schema, registry=Registry()).iter_errors(value):
        raise Rejected(
            "schema", f"the output of {tool} fails {fault.validator} at `{fault.json_path}`"
        )


def _spellings(secret: str) -> Iterator[str]:
    data = secret.encode(errors="surrogateescape")
    yield from (secret, quote(data, safe=""), data.hex(), data.hex().upper())
    for skipped in range(3):  # A secret's base64 depends on its offset in a group of three bytes.
        yield b64encode(data[skipped:][: (len(data) - skipped) // 3 * 3]).decode()


def _sign_of_instructions(text: str) -> str | None:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    if _OPENING_MARKER.search(text):
        return _MARKERS
    words = " ".join(text.lower().split())
    return next((sign for sign, pattern in _SIGNS.items() if pattern.search(words)), None)


async def _ask(validator: Validator, tool: str, output: object) -> None:
    name = getattr(validator, "__name__", type(validator).__name__)
    try:
        answer = await invoke(validator, tool, output)
    except Rejected:
        raise
    except Exception as error:
        raise Rejected(name, f"it raised {type(error).__name__} for {tool}") from error
    if answer is not None and not answer:
        raise Rejected(name, f"it refused the output of {tool}")
