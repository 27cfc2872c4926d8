import json
import os
import pty
import re
import shlex
import signal
import stat
import subprocess
from contextlib import suppress

import pytest

from scenario import (
    ROOT,
    SPECLEDGER,
    TOOLS,
    cli,
    cli_json,
    confirm,
    decide,
    hold,
    json_lines,
    many_holds,
    plan,
    promote,
    ready,
    stored_bytes,
    ticket,
    tool,
    wait,
)
from world import until

POLICY = ROOT / "examples/policy.toml"
HOSTILE = "\x1b[2J[bold]\x9b\u202e\r\n"


def results_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    "arguments",
    [
        ["audit"],
        ["query", "SELECT 1"],
        ["status"],
        ["expire"],
        ["rebuild"],
        ["project", "--once"],
        ["relay", "--once"],
        ["holds", "list"],
        ["holds", "show", "h"],
        ["holds", "release", "h", "--reason", "x"],
        ["holds", "confirm", "h", "--ref", "x"],
        ["effects", "list"],
        ["breaks", "list"],
        ["worker", "--once"],
        ["reconcile", "--statement", POLICY],
        ["compensate", "p/h", "--reason", "x"],
        ["downstream", "check", "x"],
        ["policy", "show"],
        ["policy", "publish", POLICY],
    ],
    ids=lambda arguments: "-".join(map(str, arguments[:2])),
)
def test_a_mistyped_home_is_status_2(home, arguments):
    assert "no ledger" in cli(home, *arguments, status=2).stderr
    assert not home.exists()


def test_a_missing_file_makes_no_ledger(home):
    assert "cannot read" in cli(home, "apply", home / "missing.jsonl", status=2).stderr
    assert not home.exists()


def test_init_leaves_import_open_and_every_file_private(home):
    assert cli_json(home, "init", umask=0)["created"]
    assert cli_json(home, "audit")["position"] == 0
    cli(home, "import", "-", input=json_lines([plan(at="2020-01-01T00:00:00Z")]), umask=0)
    cli(home, "audit", umask=0)

    assert not cli_json(home, "init")["created"]
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [home, *home.rglob("*")]}
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {}


def test_bad_lines_are_reported_and_the_others_apply(home, tmp_path):
    lines = [
        json.dumps(plan("one")).encode(),
        b"",
        b"   ",
        json.dumps(plan("two", revision="2")).encode(),
        b'{"op": "expire", "id": ',
        b'{"op": "expire", "id": "caf\xe9"}',
        b'{"op": "expire", "id": "a", "id": "b"}',
        b"[" * 100_000,
        b'{"op": "expire", "id": "' + b"x" * 5_000_000 + b'"}',
        json.dumps(plan("last\u00e9", run="a\u2028b"), ensure_ascii=False).encode(),
    ]
    file = tmp_path / "commands.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))

    first, *bad, last = results_of(cli(home, "apply", "--json", file, status=1))

    assert (first, last) == ({"id": "one", "ok": True}, {"id": "lasté", "ok": True})
    assert [(r["code"], r["line"], r["field"]) for r in bad] == [
        ("invalid", 4, "revision"),
        ("invalid", 5, None),
        ("invalid", 6, None),
        ("invalid", 7, "id"),
        ("invalid", 8, None),
        ("invalid", 9, None),
    ]
    text = cli(home, "apply", file, status=1).stdout
    assert "line 4: invalid: revision: expected int, got str" in text
    assert "8 commands: 0 applied, 2 already applied, 6 refused." in text


def test_a_file_can_be_checked_first_and_a_replayed_refusal_says_so(home):
    lines = json_lines([{**plan("p"), "revision": "one"}, ticket("t")])
    assert (
        "2 commands: 1 invalid" in cli(home, "apply", "--check", "-", input=lines, status=1).stdout
    )
    assert not home.exists()

    assert "new id" not in cli(home, "apply", "-", input=lines, status=1).stdout
    assert "new id" in cli(home, "apply", "-", input=lines, status=1).stdout


def test_checking_a_history_finds_times_out_of_order_or_in_the_future(home):
    years = (2020, 2019, 2021, 2999)
    lines = json_lines({**plan(), "at": f"{year}-01-01T00:00:00Z"} for year in years)
    lines += lines.splitlines()[0]

    said = cli(home, "import", "--check", "-", input=lines, status=1).stdout.splitlines()

    assert [line[:16] for line in said] == ["line 2: bad_time", "line 4: bad_time", said[-1][:16]]


def cpu_seconds(process):
    used = subprocess.check_output(["ps", "-o", "time=", "-p", str(process.pid)], text=True)
    return float(used.rpartition(":")[2])


@pytest.mark.parametrize(("ending", "status"), [("Ctrl-C", 130), ("a closed pipe", 141)])
def test_a_query_that_is_stopped_is_not_a_finding(scene, ending, status):
    sql = "FROM range(10000000000000)" + " WHERE hash(range) = 1" * (ending == "Ctrl-C")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([SPECLEDGER, "--home", scene.home, "query", sql], **pipes) as process:
        if ending == "Ctrl-C":
            until(lambda: cpu_seconds(process) >= 2)  # Its start takes less than one.
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        try:
            assert (process.wait(30), process.stderr.read().strip()) == (status, b"")
        finally:
            process.kill()


def test_a_program_can_write_a_line_and_wait_for_its_result(home):
    arguments = [SPECLEDGER, "--home", home, "apply", "--json", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, text=True, bufsize=1, **pipes) as process:
        for id in ("one", "two"):
            process.stdin.write(json_lines([plan(id)]))
            assert json.loads(process.stdout.readline()) == {"id": id, "ok": True}
    assert process.returncode == 0


def test_holds_release_says_whether_it_is_confirmed(scene):
    scene.given(hold("open", branch="b"), hold("gone", branch="c"), confirm("gone"))
    scene.given(ready(hold("won")), decide(), promote("won"))

    receipts = ["open", "gone", "won", "typo"]
    done = cli(scene.home, "holds", "release", *receipts, "--reason", "a drill", status=1)

    assert [line.split(".")[0][:40] for line in done.stdout.splitlines()] == [
        "open: release asked for, NOT confirmed b",
        "gone: release confirmed",
        "won: already_promoted: hold won was prom",
        "typo: not_found: there is no hold typo",
        "4 holds: 1 confirmed, 1 only asked for, ",
    ]
    again = cli_json(scene.home, "holds", "release", "gone", "--again", "--reason", "seen there")
    assert (again["hold"], again["state"], again["downstream"]) == ("gone", "released", "asked")


def test_holds_list_and_show(scene):
    scene.given(hold("g"), hold("h"), confirm("g", "c"))

    def listed(*filters):
        return [row["hold"] for row in cli_json(scene.home, "holds", "list", *filters)]

    assert listed() == ["g", "h"]
    assert listed("--limit", "1") == listed("--downstream", "clear") == ["g"]
    assert listed("--state", "outstanding", "--tool", "seat") == ["h"]
    assert listed("--run", "' OR 1=1 --") == []
    shown = cli_json(scene.home, "holds", "show", "g")
    assert (shown["receipt"], shown["history"][-1]["what"]) == ("c", "hold g released")
    assert "not_found" in cli(scene.home, "holds", "show", "x", status=1).stderr
    assert "no hold" in cli(scene.home, "holds", "show", "c", status=1).stderr


def test_users_text_stays_text_in_the_terminal(scene):
    scene.given(hold("h", resource=HOSTILE))
    outputs = [
        cli(scene.home, "holds", "list"),
        cli(scene.home, "holds", "show", "h"),
        cli(scene.home, "holds", "show", "h", "--json"),
        cli(scene.home, "holds", "show", HOSTILE, status=1),
        cli(scene.home, "holds", "release", HOSTILE, "--reason", "x", status=1),
        cli(scene.home, "query", "SELECT resource, [resource] FROM holds"),
        cli(scene.home, "apply", "-", input=json_lines([ticket("t", run=HOSTILE)]), status=1),
    ]
    for done in outputs:
        text = done.stdout + done.stderr
        assert "[bold]" in text and text.replace("\n", "").isprintable()


def test_a_dry_run_says_what_a_policy_would_discard(scene):
    scene.given(hold("h"), ticket("t", branch="b"))
    before = stored_bytes(scene.home)

    preview = cli_json(scene.home, "policy", "publish", POLICY, "--dry-run")

    assert (preview["generation"], [d["ticket"] for d in preview["discards"]]) == (2, ["h", "t"])
    assert stored_bytes(scene.home) == before
    assert cli_json(scene.home, "policy", "publish", POLICY)["generation"] == 2
    assert scene.rows("SELECT DISTINCT state FROM tickets") == [("DISCARDED",)]


def test_what_policy_show_prints_can_be_published(scene, tmp_path):
    file = tmp_path / "policy.JSON"
    file.write_text(cli(scene.home, "policy", "show", "--json").stdout, encoding="utf-8-sig")

    assert len(json.loads(file.read_text("utf-8-sig"))["tools"]) == len(TOOLS)
    assert "nothing would change" in cli(scene.home, "policy", "publish", file, "--dry-run").stdout
    assert "EUR: 500 a hold" in cli(scene.home, "policy", "show").stdout


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("name", "content", "status", "complaint"),
    [
        ("p.toml", "[[tools]\n", 2, "line 1"),
        ("p.toml", "", 2, "tools: this field is required"),
        ("p.json", json.dumps([tool("x", traffic=101)]), 2, "tools[0].traffic"),
        ("p.json", json.dumps([tool("x", evidence=[])]), 1, "insufficient_evidence"),
        ("p.yaml", "tools: []", 2, ".toml or .json"),
    ],
)
def test_a_bad_policy(scene, tmp_path, name, content, status, complaint, dry_run):
    (tmp_path / name).write_text(content)
    done = cli(scene.home, "policy", "publish", tmp_path / name, *dry_run, status=status)
    assert complaint in done.stderr


def test_status_and_expire(home):
    history = [{**line, "at": "2020-01-01T00:00:00Z"} for line in many_holds(2)[:-1]]
    cli(home, "import", "-", input=json_lines(history))
    assert "some are due" in cli(home, "status").stdout
    assert "overdue" in cli(home, "audit", status=1).stdout

    assert cli_json(home, "expire")["expired"] == 1

    status = cli_json(home, "status")
    assert status["holds"] == cli_json(home, "audit")["holds"]
    assert (status["expiry_due"], status["import_open"], status["unverified"]) == (False, False, 1)


def test_as_of_and_exact_json(scene):
    before = scene.clock.now.isoformat()
    scene.given(wait(seconds=1), hold("h"))
    sql = "SELECT count(*) n, 9223372036854775807::HUGEINT * 2 big, 'nan'::DOUBLE x FROM holds"

    done = cli(scene.home, "query", "--format", "json", "--as-of", before, sql)

    assert json.loads(done.stdout) == [{"n": 0, "big": 2**64 - 2, "x": None}]
    assert "offset" in cli(scene.home, "audit", "--as-of", "2020-01-01", status=2).stderr


@pytest.mark.parametrize(
    ("settings", "environment", "complaint"),
    [
        ("lock_timeout = 5", {}, "unknown field `lock_timeout`"),
        ("", {"SPECLEDGER_LOCK_TIMEOUT_MS": "soon"}, "SPECLEDGER_LOCK_TIMEOUT_MS"),
        ("[kafka]\ntopic = 't'", {}, "give both"),
        ("[kafka]\ntopic = 't'\nservers = 'file'", {}, "not 'file'"),
        ("[kafka]\ntopic = 't'\nservers = 'file'", {"SPECLEDGER_KAFKA_SERVERS": "env"}, "'env'"),
    ],
)
def test_settings(scene, settings, environment, complaint):
    (scene.home / "specledger.toml").write_text(settings)
    done = cli(scene.home, "relay", "--once", status=2, env={**os.environ, **environment})
    assert complaint in done.stderr


def test_the_demo_and_what_it_suggests_run(home):
    story = cli(home, "demo").stdout

    assert "2 issued = 1 promoted + 1 released + 0 expired + 0 outstanding" in story
    assert "already_promoted" in story
    for line in story.splitlines()[-2:]:
        assert "seat-morning" in cli(home, *shlex.split(line)[3:]).stdout
    assert "still held there" in story and "gives back 12,400" in story
    before = stored_bytes(home)
    cli(home, "demo")
    assert stored_bytes(home) == before


def test_the_demo_keeps_out_of_a_real_ledger(scene):
    before = stored_bytes(scene.home)
    cli(scene.home, "demo", status=2)
    assert stored_bytes(scene.home) == before


def test_progress_shows_on_a_terminal_only(home, tmp_path):
    file = tmp_path / "commands.jsonl"
    file.write_text(json_lines(many_holds(4_000)))
    screen, terminal = pty.openpty()
    arguments = [SPECLEDGER, "--home", home, "apply", file]
    environment = {**os.environ, "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):
            while block := os.read(screen, 4096):
                shown += block
    os.close(screen)

    assert re.search(rb"Applying.*\d%", shown)
    assert cli(home, "apply", file).stderr == ""
