"""What the sandbox adds to a command, and to the test suites of three real projects.

    python benchmarks/sandbox_speed.py [FOLDER]

The projects' source packages are fetched with pip, npm and go, into FOLDER if it is given. Each
suite must give the same result inside and outside, with default settings and no blocked try.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from speculation import Sandbox

COMMANDS = {
    "A read": "cat 1/1.txt",
    "An edit": "echo x >> 1/1.txt",
    "A search": "grep -l 77 7/*",
}
MANY_FILES = 50_000
ROUNDS = 5
_TIMES = re.compile(r"\d+\.\d+ ?m?s")


def shell(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE)


def fetch_click(folder):
    pip = f"{sys.executable} -m pip -q"
    shell(folder, f"{pip} download --no-deps --no-binary click click; tar xf *.gz --strip 1")
    shell(folder, f"{sys.executable} -m venv .venv; .venv/bin/pip -q install -e . pytest")


def fetch_qs(folder):
    shell(folder, "npm pack -s qs; tar xf *.tgz --strip 1")
    # Its tests need few of its tools.
    package = json.loads((folder / "package.json").read_text())
    tests = "".join(file.read_text() for file in folder.glob("test/*.js"))
    needed = {name: at for name, at in package["devDependencies"].items() if f"'{name}" in tests}
    (folder / "package.json").write_text(json.dumps(package | {"devDependencies": needed}))
    shell(folder, "npm install -s --ignore-scripts")


def fetch_toml(folder):
    found = shell(folder, "go mod download -json github.com/BurntSushi/toml@latest").stdout
    shell(folder, f"cp -r --no-preserve=mode {json.loads(found)['Dir']}/. .")


# How each is fetched, and its tests.
PROJECTS = {
    "click": (fetch_click, ".venv/bin/python -m pytest -q"),
    "qs": (fetch_qs, "npx tape 'test/**/*.js'"),
    "toml": (fetch_toml, "go test -count 1 ./..."),
}


def compare(sandbox, script, rounds):
    """The median seconds outside and inside, in turns, after a first run of each."""
    seconds = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        outside = subprocess.run(
            ["sh", "-c", script],
            cwd=sandbox.workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        middle = time.perf_counter()
        inside = sandbox.run(["sh", "-c", script])
        seconds.append((middle - start, time.perf_counter() - middle))
        assert inside.egress == [], inside.egress
        ours = inside.exit_status, _TIMES.sub("", inside.stdout)
        assert ours == (outside.returncode, _TIMES.sub("", outside.stdout)), inside
    return *map(median, zip(*seconds[1:], strict=True)), seconds[0], inside


def time_commands(folder):
    for n in range(MANY_FILES):
        (folder / f"{n % 500}").mkdir(exist_ok=True, parents=True)
        (folder / f"{n % 500}/{n}.txt").write_text(str(n))
    for title in ("The first sandbox", "A later one"):
        start = time.perf_counter()
        with Sandbox(folder) as sandbox:
            sandbox.run(["true"])
            print(f"{title} on {MANY_FILES:,} files: {(time.perf_counter() - start) * 1000:.0f} ms")
    for title, script in COMMANDS.items():
        with Sandbox(folder) as sandbox:
            outside, inside, *_ = compare(sandbox, script, 50)
        print(f"{title}: {outside * 1000:.1f} ms outside, {(inside - outside) * 1000:+.1f} inside")
    shutil.rmtree(folder)


def main(top):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    time_commands(top / "many")
    for name, (fetch, tests) in PROJECTS.items():
        if not (folder := top / name).exists():
            folder.mkdir()
            fetch(folder)
        with Sandbox(folder) as sandbox:
            outside, inside, first, outcome = compare(sandbox, tests, ROUNDS)
        print(
            f"{name}: {outside:.2f} s outside, {inside:.2f} inside: {inside / outside:.2f}x. The "
            f"first run: {first[0]:.2f} and {first[1]:.2f}. Exit {outcome.exit_status}: "
            f"{outcome.stdout.strip().splitlines()[-1]}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
