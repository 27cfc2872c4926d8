#!/usr/bin/env bash
# Install the committed project in each way that a user might, and run the demo outside it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# pip_in VENV COMMAND ARGUMENT...
# One pip serves them all, since giving a venv its own takes seconds.
pip_in() {
    "$root/.venv/bin/pip" --python "$1" --quiet --disable-pip-version-check "${@:2}"
}

# install VENV ARGUMENT...
install() {
    pip_in "$1" install --no-compile "${@:2}"
}

# demo VENV LABEL
demo() {
    echo "$2, on $("$1/bin/python" --version):"
    "$1/bin/specledger" --home home demo | grep 'The audit passed'
    rm -r home
}

# with_extras VENV LABEL PIP_ARGUMENT...
with_extras() {
    python3 -m venv --without-pip "$1"
    install "$1" "${wheel}[mcp,postgres,serve,stripe]" "${@:3}"
    demo "$1" "$2"
    "$1/bin/python" -c 'import ledger.providers.stripe, ledgerd.http.server, psycopg; from mcp import Client'
}

git clone --quiet "$root" source
"$root/.venv/bin/python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
wheel=$(echo dist/*.whl)

python3 -m venv --without-pip pinned
for package in "$wheel" "git+file://$root"; do
    install pinned --constraint source/constraints.txt "$package"
    demo pinned "$package"
    pip_in pinned uninstall --yes specledger
done

python3 - <<'PYTHON'
import re, sys, tomllib
from pathlib import Path

project = tomllib.loads(Path("source/pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
del extras["dev"]
with open("floors.txt", "w") as floors:
    for requirement in sum(extras.values(), project["dependencies"]):
        if not (parts := re.match(r"([\w.-]+).*?>=\s*([\w.]+)", requirement)):
            sys.exit(f"{requirement} has no floor in pyproject.toml: give it one with >=")
        print(f"{parts[1]}=={parts[2]}", file=floors)
PYTHON
with_extras lowest "The lowest versions" --constraint floors.txt
with_extras newest "The newest versions"
