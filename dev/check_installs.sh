#!/usr/bin/env bash
# Install the committed project in each way that a user might, and run the demo outside it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# install VENV ARGUMENT...
install() {
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# demo VENV LABEL
demo() {
    echo "$2, on $("$1/bin/python" --version):"
    "$1/bin/specledger" --home home demo | grep 'The audit passed'
    rm -r home
}

# with_extras PYTHON VENV LABEL PIP_ARGUMENT...
with_extras() {
    "$1" -m venv "$2"
    install "$2" "${wheel}[mcp,postgres,serve]" "${@:4}"
    demo "$2" "$3"
    "$2/bin/python" -c 'import ledgerd.http.server, psycopg; from mcp import Client'
}

# conda_python FOLDER SPEC. Its cache is ours, since the user may be unable to write another.
conda_python() {
    MAMBA_ROOT_PREFIX=$scratch/mamba CONDA_PKGS_DIRS=$scratch/mamba/pkgs XDG_CACHE_HOME=$scratch/cache \
        micromamba create --yes --quiet --prefix "$scratch/$1" \
        --override-channels --channel conda-forge "$2"
}

# As in the tests, a missing program skips its check, or in CI fails it.
lacking() {
    echo "Not checked: $1" >&2
    [[ ${CI:-} != true ]]
}

git clone --quiet "$root" source
"$root/.venv/bin/python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
wheel=$(echo dist/*.whl)

python3 -m venv pinned
for package in "$wheel" "git+file://$root"; do
    install pinned --constraint source/constraints.txt "$package"
    demo pinned "$package"
    pinned/bin/pip uninstall --quiet --yes specledger
done

# The floors are tried on the oldest Python, since old releases have no wheels for a new one.
oldest=$(python3 - <<'PYTHON'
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
print(project["requires-python"].removeprefix(">="))
PYTHON
)
if [[ $(python3 --version) == "Python $oldest."* ]]; then
    with_extras python3 lowest "The lowest versions" --constraint floors.txt
elif command -v micromamba >/dev/null; then
    conda_python oldest-python "python=$oldest"
    with_extras oldest-python/bin/python lowest "The lowest versions" --constraint floors.txt
else
    lacking "the lowest versions need python3 to be $oldest, or micromamba on the PATH"
fi

if command -v micromamba >/dev/null; then
    conda_python newest-python python
    newest=newest-python/bin/python
else # The newest that this machine has. The demo's label says which that was.
    for newest in $(compgen -c python3 | grep -Ex 'python3(\.[0-9]+)?' | sort --unique --reverse --version-sort); do
        "$newest" -c 'import ensurepip' 2>/dev/null && break
    done
fi
with_extras "$newest" newest "The newest versions"
