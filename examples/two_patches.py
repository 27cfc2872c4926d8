"""Build and test two fixes to a git repository at once, and keep the one that passes.

usage: two_patches.py FOLDER

FOLDER must be new. It gets the repository, and the ledger beside it.
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from ledger import Ledger
from speculation import Workspace, speculate

FILES = {
    ".gitignore": "build/\n",
    "median.py": "def median(numbers):\n    return numbers[len(numbers) // 2]\n",
    "test_median.py": """\
import unittest

from median import median


class Median(unittest.TestCase):
    def test_unsorted(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_even(self):
        self.assertEqual(median([1, 2, 3, 4]), 2.5)
""",
}
FIXES = {
    "sort-first": "def median(numbers):\n    return sorted(numbers)[len(numbers) // 2]\n",
    "use-statistics": "from statistics import median\n\n__all__ = ['median']\n",
}
BUILD = "mkdir -p build && python3 -m zipfile -c build/median.zip median.py"


def make_repository(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, content in FILES.items():
        (folder / name).write_text(content)
    author = ["-c", "user.name=example", "-c", "user.email=example@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Add median"]):
        subprocess.run(["git", "-C", folder, *command], check=True)


async def main(folder: Path) -> None:
    make_repository(folder / "repository")
    workspace = Workspace(folder / "repository", ignore=["build"], journal=folder / "journal")

    async def candidate(branch, source):
        files = branch.sandbox(workspace)
        await files.write("median.py", source)
        await files.run(["sh", "-c", BUILD])
        return (await files.run(["python3", "-m", "unittest"])).ok

    with Ledger.open(folder / "ledger") as ledger:
        ledger.publish_policy([workspace.policy({"test": "the sandbox's own tests"})])
        async with speculate(ledger, run="fix-median", principal="developer") as spec:
            for name, source in FIXES.items():
                spec.branch(name, candidate, source)
            for branch in await spec.ready():
                print(f"{branch.name}: the tests {'pass' if await branch else 'fail'}")
            receipt = await spec.promote(next((b for b in spec.branches if b.result), None))
    print(f"Promoted {receipt.branch}. `git status` says:", flush=True)
    subprocess.run(["git", "-C", workspace.path, "status", "--short", "--ignored"], check=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
