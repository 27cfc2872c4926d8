"""The frameworks are optional."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        message = f"this adapter needs its extra: install `specledger[{extra}]`"
        raise ModuleNotFoundError(message, name=module)
