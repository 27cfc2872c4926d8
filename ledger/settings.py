"""Settings: `specledger.toml` in the home, overridden by the environment."""

import os
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from ledger.errors import BadInput, Unavailable
from ledger.home import Home, is_url

_NO_DOWNSTREAMS = "none. To use a server, give your own home that section, and its URL as `store`"

_Timeout = Annotated[int, msgspec.Meta(ge=100, le=3_600_000)]
_Name = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]{0,99}\Z")]


class KafkaSettings(msgspec.Struct, forbid_unknown_fields=True):
    servers: str | None = None
    topic: str | None = None
    timeout_ms: _Timeout = 10_000
    # By default, on wherever a login or a certificate is given.
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password: str | None = None
    # By default OAUTHBEARER where a token's source is given, and otherwise SCRAM-SHA-512.
    mechanism: Literal["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN", "OAUTHBEARER"] | None = None
    token_url: str | None = None
    token_ca_file: str | None = None
    token_file: str | None = None
    scope: str | None = None
    extensions: dict[str, str] = {}
    registry: str | None = None
    registry_username: str | None = None
    registry_password: str | None = None
    registry_ca_file: str | None = None
    registry_cert_file: str | None = None
    registry_key_file: str | None = None


class DownstreamSettings(msgspec.Struct, forbid_unknown_fields=True):
    tools: Annotated[list[str], msgspec.Meta(min_length=1)]
    url: str | None = None
    token_env: str | None = None
    class_name: str | None = msgspec.field(name="class", default=None)
    options: dict[str, Any] = {}
    timeout_ms: _Timeout = 10_000
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    calls_per_second: Annotated[float, msgspec.Meta(ge=0.01)] = 100
    provider_ttl_ms: Annotated[int, msgspec.Meta(ge=1, le=10**12)] | None = None
    short_ids: bool = False
    complete: bool = False
    lag: str | None = None
    # Reconciliation checks it, once it has laid it over any preset.
    statement: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.url is not None and self.class_name is not None:
            raise ValueError("give `url` or `class`, not both")

    @property
    def is_live(self) -> bool:
        return self.url is not None or self.class_name is not None


class JobSettings(msgspec.Struct, forbid_unknown_fields=True):
    cron: str
    run: Annotated[list[str], msgspec.Meta(min_length=1)]
    zone: str = "UTC"
    timeout_ms: Annotated[int, msgspec.Meta(ge=100, le=10**9)] = 3_600_000

    def __post_init__(self) -> None:
        time_zone(self.zone)


class AlertSettings(msgspec.Struct, forbid_unknown_fields=True):
    # The sender checks the URL and the secret, so that a mistake in them stops no other work.
    url: str | None = None
    secret_env: str | None = None
    command: Annotated[list[str], msgspec.Meta(min_length=1)] | None = None
    timeout_ms: _Timeout = 10_000

    @property
    def is_on(self) -> bool:
        return (self.url, self.secret_env, self.command) != (None, None, None)


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    store: str | None = None
    lock_timeout_ms: _Timeout = 10_000
    kafka: KafkaSettings = msgspec.field(default_factory=KafkaSettings)
    downstreams: dict[_Name, DownstreamSettings] = {}
    jobs: dict[_Name, JobSettings] = {}
    alerts: AlertSettings = msgspec.field(default_factory=AlertSettings)

    def __post_init__(self) -> None:
        bound = Counter(tool for d in self.downstreams.values() for tool in set(d.tools))
        if twice := [tool for tool, count in bound.items() if count > 1]:
            raise ValueError(f"the tool {twice[0]} is bound to two downstreams")

    def downstream(self, name: str) -> DownstreamSettings:
        if name not in self.downstreams:
            known = ", ".join(self.downstreams) or _NO_DOWNSTREAMS
            raise BadInput(f"specledger.toml has no [downstreams.{name}]. It has: {known}")
        return self.downstreams[name]

    def live_downstreams_by_tool(self) -> dict[str, str]:
        return {t: name for name, d in self.downstreams.items() if d.is_live for t in d.tools}


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, OSError, ValueError:
        raise ValueError(f"there is no time zone {name!r}: use one like Europe/Berlin") from None


TEMPLATE = b"""\
# Every setting is optional. The environment overrides this file:
# SPECLEDGER_LOCK_TIMEOUT_MS, SPECLEDGER_KAFKA_SERVERS and so on.

# store = "postgresql://specledger@db.example/specledger"
# lock_timeout_ms = 10000

# [kafka]
# servers = "127.0.0.1:9092"
# topic = "specledger"
# registry = "https://registry.example"
# timeout_ms = 10000

# [downstreams.inventory]
# url = "http://127.0.0.1:8700"
# tools = ["airline.seat@1"]

# [jobs.nightly]
# cron = "0 3 * * *"
# zone = "UTC"
# run = ["reconcile", "--source", "inventory", "--fix"]

# [alerts]
# url = "https://hooks.example/specledger"
# secret_env = "ALERTS_SECRET"
"""


def load_settings(home: Home) -> Settings:
    if home.is_staged:
        return Settings()
    try:
        stated = read_toml(home.settings) if home.settings.is_file() else {}
    except OSError as error:
        raise Unavailable(f"cannot look into {home.path}: {error.strerror}") from error
    try:
        settings = msgspec.convert(stated, Settings)
    except msgspec.ValidationError as error:
        raise BadInput(f"{home.settings}: {_naming_section(stated, error)}") from None
    _override(settings, "SPECLEDGER")
    store = settings.store
    if not (store is None or is_url(store) or store.startswith(("postgresql://", "postgres://"))):
        raise BadInput("`store` is a URL that starts with postgresql://, https:// or http://")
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
        elif not isinstance(current, dict) and (text := os.environ.get(variable)):
            try:
                setattr(section, field.name, msgspec.convert(text, field.type, strict=False))
            except msgspec.ValidationError as error:
                raise BadInput(f"{variable}={text}: {error}") from None


def _naming_section(stated: dict[str, Any], error: msgspec.ValidationError) -> str:
    """msgspec writes `[...]` for the name of the downstream or job at fault."""
    for table in ("downstreams", "jobs"):
        if f"$.{table}[...]" in str(error):
            for name, section in stated[table].items():
                try:
                    msgspec.convert({table: {name: section}}, Settings)
                except msgspec.ValidationError as found:
                    return str(found).replace(f"$.{table}[...]", f"{table}.{name}")
    return str(error).replace("`$.", "`")
