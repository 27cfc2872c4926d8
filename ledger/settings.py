"""Settings: `specledger.toml` in the home, overridden by the environment."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ledger.errors import BadInput
from ledger.home import Home

_Timeout = Annotated[int, msgspec.Meta(ge=100, le=3_600_000)]


class KafkaSettings(msgspec.Struct, forbid_unknown_fields=True):
    servers: str | None = None
    topic: str | None = None
    timeout_ms: _Timeout = 10_000


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    lock_timeout_ms: _Timeout = 10_000
    kafka: KafkaSettings = msgspec.field(default_factory=KafkaSettings)


TEMPLATE = b"""\
# Every setting is optional. The environment overrides this file:
# SPECLEDGER_LOCK_TIMEOUT_MS, SPECLEDGER_KAFKA_SERVERS and so on.

# lock_timeout_ms = 10000

# [kafka]
# servers = "127.0.0.1:9092"
# topic = "specledger"
# timeout_ms = 10000
"""


def load_settings(home: Home) -> Settings:
    stated = read_toml(home.settings) if home.settings.is_file() else {}
    try:
        settings = msgspec.convert(stated, Settings)
    except msgspec.ValidationError as error:
        raise BadInput(f"{home.settings}: {error}") from None
    _override(settings, "SPECLEDGER")
    return settings


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not TOML in UTF-8: {error}") from None


def _override(section: msgspec.Struct, prefix: str) -> None:
    for field in msgspec.structs.fields(section):
        variable = f"{prefix}_{field.name.upper()}"
        current = getattr(section, field.name)
        if isinstance(current, msgspec.Struct):
            _override(current, variable)
        elif text := os.environ.get(variable):
            try:
                setattr(section, field.name, msgspec.convert(text, field.type, strict=False))
            except msgspec.ValidationError as error:
                raise BadInput(f"{variable}={text}: {error}") from None
