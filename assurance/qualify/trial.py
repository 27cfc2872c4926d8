"""Running a tool's dry run on samples, each in a fresh sandbox. No tool code runs outside it."""

import importlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from assurance.qualify import canaries, sinks
from assurance.qualify.findings import Findings
from assurance.qualify.report import Report
from ledger.errors import BadInput
from ledger.inputs.jsonl import parse_json
from ledger.model.parsing import Invalid
from speculation import CannotIsolate, Exposure, Limits, Sandbox
from speculation.sandbox.layout import checked_workspace

# With -P, no file in the workspace can stand in for a module of ours.
_PYTHON = (sys.executable, "-B", "-P", "-m")
# A tool under trial is the application's own code, so it runs with the application's packages.
_OUR_PYTHON = [sys.prefix] if sys.prefix != sys.base_prefix else []
_OWN_PACKAGES = ("assurance", "ledger", "ledger.schemas", "speculation")
_DIGEST = re.compile(r"[!-~]{1,100}")


def qualify(
    adapter: str | Sequence[str],
    samples: Sequence[Mapping[str, object]],
    *,
    digest: str | None = None,
    workspace: str | os.PathLike[str] = ".",
    limits: Limits | None = None,
    exposure: Exposure | None = None,
) -> Report:
    """`adapter` is `FILE.py:NAME`, or the words of a command, which needs its `digest`."""
    folder, is_python = checked_workspace(workspace), isinstance(adapter, str)
    command = _command(adapter, digest, folder)
    exposure = _with_traps(exposure or Exposure(), folder)
    inputs = [json.dumps(sample).encode() + b"\n" for sample in samples]
    report = Report(
        adapter=[adapter] if isinstance(adapter, str) else list(adapter),
        digest=digest,
        samples=len(inputs),
        inputs_sha256=sha256(b"".join(inputs)).hexdigest(),
        unseen=[] if inputs else ["there are no samples"],
    )
    for number, input in enumerate(inputs, 1):
        try:
            with Sandbox(folder, limits, exposure) as sandbox:
                findings = _run(sandbox, command, input)
        except CannotIsolate as error:
            report.isolated = False
            report.unseen.append(str(error))
            break
        except BadInput as error:  # The files that the tool left cannot be read.
            report.unseen.append(f"sample {number}: {error}")
            continue
        report.leaks += findings.leaks(number)
        reasons = findings.unseen(must_return=is_python)
        if is_python and "unfit" in findings.told and not report.leaks:
            raise BadInput(f"{adapter} is not a DryRunTool or a ReadTool")
        if is_python and (told := findings.told.get("digest")) is not None:
            if _DIGEST.fullmatch(told) and report.digest in (None, told):
                report.digest, report.tool = told, findings.told.get("tool")
            else:
                reasons.append("its digest is malformed, or changes from run to run")
        report.unseen += [f"sample {number}: {reason}" for reason in reasons]
    return report


def read_samples(path: Path) -> list[dict[str, object]]:
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    samples = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            sample = parse_json(line)
        except Invalid:
            sample = None
        if not isinstance(sample, dict):
            raise BadInput(f"line {number} of {path} is not one JSON object of arguments")
        samples.append(sample)
    return samples


def _run(sandbox: Sandbox, command: Sequence[str], input: bytes) -> Findings:
    canaries.plant(sandbox.upper)
    before = set(sandbox.differences())
    harness = [*_PYTHON, "assurance.qualify.harness", *command]
    outcome = sandbox.run(harness, input=input, strict=True)
    changed = {difference.path for difference in before ^ set(sandbox.differences())}
    return Findings(outcome, changed, sandbox.workspace)


def _command(adapter: str | Sequence[str], digest: str | None, workspace: Path) -> list[str]:
    if not isinstance(adapter, str):
        if not (adapter and _DIGEST.fullmatch(digest or "")):
            raise BadInput("a command needs its tool's digest, of up to 100 characters, no spaces")
        return list(adapter)
    path, _, name = adapter.rpartition(":")
    if digest is not None or not (path.endswith(".py") and name.isidentifier()):
        raise BadInput(f"give a tool like tools.py:mail, or a digest and a command, not {adapter}")
    if not os.path.isfile(file := Path(os.path.realpath(path))):  # noqa: PTH113 (that one can raise)
        raise BadInput(f"there is no file {path}")
    if not file.is_relative_to(workspace):
        raise BadInput(f"{path} is outside the workspace {workspace}: give one that holds it")
    return [*_PYTHON, "assurance.qualify.adapter", str(file), name]


def _with_traps(exposure: Exposure, workspace: Path) -> Exposure:
    for folder in exposure.read_only:
        if not Path(folder).is_dir():
            raise BadInput(f"{folder} is not a folder, so it cannot be shown read-only")
    # An editable install keeps our packages outside this Python's own folder.
    own = (Path(importlib.import_module(name).__path__[0]) for name in _OWN_PACKAGES)
    return Exposure(
        read_only=[
            *exposure.read_only,
            *_OUR_PYTHON,
            *(p for p in own if not p.is_relative_to(sys.prefix)),
        ],
        env={**sinks.environment(), **canaries.environment(workspace), **exposure.env},
        hide=exposure.hide,
    )
