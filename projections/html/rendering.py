"""HTML templates, in which users' text is always text."""

from pathlib import Path

import jinja2

from ledger.model.text import cell_text, plain


def templates(*folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters |= {"grouped": "{:,}".format, "cell": cell_text}
    return environment
