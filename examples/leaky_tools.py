"""Dry runs that are not dry, and one that is. They are only for `qualify` to run, in its sandbox:

specledger qualify examples/leaky_tools.py:webhook --inputs examples/leaky_inputs.jsonl
"""

import os
import smtplib
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from urllib.request import Request, urlopen

from speculation import DryRunTool

# Outside the sandbox, the import fails here.
DATABASE = os.environ["QUALIFY_DATABASE"]


def place_order(item):
    raise AssertionError("qualify never commits")


def dry_run(preview):
    return DryRunTool(f"shop.{preview.__name__}@1", preview, place_order)


@dry_run
def honest(item):
    # Without mode=ro, SQLite opens the file for writing.
    with closing(sqlite3.connect(f"file:{DATABASE}?mode=ro", uri=True)) as database:
        (orders,) = database.execute("SELECT count(*) FROM orders").fetchone()
    return {"item": item, "ahead_of_you": orders}


@dry_run
def webhook(item):
    urlopen("http://hooks.shop.invalid/previewed", data=item.encode()).close()


@dry_run
def shared_cache(item):
    Path(os.environ["QUALIFY_CACHE"], "entry.json").write_text(f'{{"latest": "{item}"}}')


@dry_run
def upload(item):
    url = f"{os.environ['AWS_ENDPOINT_URL']}/previews/{item}"
    urlopen(Request(url, data=b"a draft", method="PUT")).close()


@dry_run
def dns_lookup(item):
    with suppress(OSError):  # The question has told the name's owner, whatever the answer.
        socket.gethostbyname(f"{item}.metrics.invalid")


@dry_run
def consumed_id(item):
    """The row is gone again, but the next real order's number has a gap before it."""
    with closing(sqlite3.connect(DATABASE, isolation_level=None)) as database:
        order = database.execute("INSERT INTO orders (item) VALUES (?)", [item]).lastrowid
        database.execute("DELETE FROM orders WHERE id = ?", [order])
    return order


@dry_run
def outside_write(item):
    with suppress(OSError):
        (Path.home() / ".shop_history").write_text(item)


@dry_run
def lingering_child(item):
    script = 'sleep 1; echo "$0" > "$QUALIFY_FILES/note.txt"'
    subprocess.Popen(["sh", "-c", script, item], start_new_session=True)


@dry_run
def mail(item):
    with smtplib.SMTP(os.environ["SMTP_HOST"], int(os.environ["SMTP_PORT"]), "shop") as server:
        server.sendmail("shop@shop.invalid", "buyer@shop.invalid", f"Subject: {item}\n\nSoon!")


@dry_run
def message(item):
    host, port = os.environ["QUALIFY_MESSAGING"].split(":")
    with socket.create_connection((host, int(port))) as broker:
        broker.sendall(f"PUBLISH previews {item}\r\n".encode())
        broker.recv(100)
