#!/usr/bin/env bash
# Install the committed project as a wheel and from its git URL, and run the demo outside it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$root" source
"$root/.venv/bin/python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }

python3 -m venv venv
for package in dist/*.whl "git+file://$root"; do
    venv/bin/pip install --quiet --disable-pip-version-check -c "$root/constraints.txt" "$package"
    venv/bin/specledger --home home demo | grep 'The audit passed'
    venv/bin/pip uninstall --quiet --yes specledger
    rm -r home
done
