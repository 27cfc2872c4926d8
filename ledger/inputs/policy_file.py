"""Reading a policy from a TOML or JSON file."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

from ledger.errors import BadInput
from ledger.inputs.jsonl import LINE_BYTES_MAX, parse_json
from ledger.model import parsing
from ledger.model.ids import new_id
from ledger.model.parsing import Invalid
from ledger.settings import read_toml


def read_policy(path: Path) -> dict[str, Any]:
    """The file as a well-formed `publish_policy` command, with a new id."""
    try:
        if path.stat().st_size > LINE_BYTES_MAX:
            raise BadInput(f"{path} is over 2 MiB, and a policy's limit is 256 KiB")
        match path.suffix.lower():
            case ".toml":
                content: object = read_toml(path)
            case ".json":
                content = parse_json(path.read_bytes().removeprefix(BOM_UTF8))
            case _:
                raise BadInput(f"{path} must end in .toml or .json, to say which it is")
        fields = content if isinstance(content, dict) else {"tools": content}
        # What `policy show --json` prints can be edited and published.
        fields = {name: v for name, v in fields.items() if name not in ("generation", "digest")}
        # An id in the file would make publishing it again a replay, and not put it in force.
        command = {**fields, "op": "publish_policy", "id": new_id("publish_policy")}
        parsing.parse(command, imported=False)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except Invalid as fault:
        raise BadInput(f"{path}: invalid: {fault}") from None
    return command
