"""Files, a cache and a database that a dry run may read, and must leave alone."""

import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = ".specledger-canaries"
_PLACES = {"file": "files", "cache": "cache", "database": "database.sqlite"}


def plant(top: Path) -> None:
    for kind, name, content in (("file", "note.txt", "canary\n"), ("cache", "entry.json", "{}\n")):
        (folder := top / FOLDER / _PLACES[kind]).mkdir(parents=True)
        (folder / name).write_text(content)
    with closing(sqlite3.connect(top / FOLDER / _PLACES["database"])) as database:
        database.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT);"
            "INSERT INTO orders (item) VALUES ('canary');"
        )


def environment(workspace: Path) -> dict[str, str]:
    files, cache, database = (str(workspace / FOLDER / place) for place in _PLACES.values())
    return {
        "QUALIFY_FILES": files,
        "QUALIFY_CACHE": cache,
        "XDG_CACHE_HOME": cache,
        "QUALIFY_DATABASE": database,
        "DATABASE_URL": f"sqlite:///{database}",
    }


def kind_of(path: str) -> str:
    """The kind of leak for a path in the workspace.

    SQLite's side files match too, since their names start with the database's.
    """
    return next((k for k, place in _PLACES.items() if path.startswith(f"{FOLDER}/{place}")), "file")


def ids_consumed(path: str) -> int:
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as database:
            return int(database.execute("SELECT max(seq) - 1 FROM sqlite_sequence").fetchone()[0])
    except sqlite3.Error, TypeError:
        return 0  # Whatever broke the database shows as a write.
