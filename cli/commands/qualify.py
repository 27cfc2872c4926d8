"""`specledger qualify`."""

from pathlib import Path
from typing import Annotated

import typer

from ledger.model.text import to_json
lazy from assurance.qualify import trial
lazy from assurance.qualify.report import Report
lazy from assurance.qualify.shutting import shut_if_allowed
lazy from ledger.inputs.moments import milliseconds
lazy from speculation import Exposure, Limits

from .. import output
from ..options import Env, Json, home_of, variables_of


def qualify(
    context: typer.Context,
    adapter: Annotated[
        list[str], typer.Argument(help="FILE.py:NAME, or with --digest a command, after --.")
    ],
    inputs: Annotated[
        Path, typer.Option(metavar="FILE", help="Samples: a JSON object of arguments a line.")
    ],
    digest: Annotated[
        str | None, typer.Option(help="The tool's digest, when you give a command.")
    ] = None,
    workspace: Annotated[
        str, typer.Option(metavar="DIR", help="The folder that the tool gets a private view of.")
    ] = ".",
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="The time limit for each sample.")
    ] = "60s",
    read_only: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Also show this folder, read-only. It can be repeated."),
    ] = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Try to catch a tool's dry run writing, and print evidence for the policy if it does not.

    A leak shuts the tool off, if this home's policy allows it.

    Example: specledger qualify tools.py:mail --inputs samples.jsonl
    """
    home = home_of(context)
    report = trial.qualify(
        adapter[0] if digest is None and len(adapter) == 1 else adapter,
        trial.read_samples(inputs),
        digest=digest,
        workspace=workspace,
        limits=Limits(seconds=milliseconds(timeout) / 1000),
        exposure=Exposure(
            read_only=read_only or (),
            hide=[home.path],
            env=variables_of(env),
        ),
    )
    violation = None
    try:
        violation = shut_if_allowed(home, report)
    finally:  # A ledger that is down must not hide the findings.
        _print(report, violation, json)
    if report.evidence is None:
        raise typer.Exit(1 if report.isolated else 3)


def _print(report: Report, violation: str | None, json: bool) -> None:
    evidence = report.evidence
    verdict = "PASSED" if evidence else "FORBIDDEN"
    if json:
        output.print_json(
            {"verdict": verdict, "evidence": evidence, "violation": violation, "report": report}
        )
        return
    for leak in report.leaks:
        detail = f" ({leak.detail})" if leak.detail else ""
        output.say(f"Leak in sample {leak.sample}: {leak.kind} {leak.target}{detail}")
    for reason in report.unseen:
        output.say(f"Not fully seen: {reason}")
    name = report.tool or " ".join(report.adapter)
    leaks, samples = output.count(len(report.leaks), "leak"), output.count(report.samples, "sample")
    output.say(f"{verdict}: {name}, with {leaks} seen in {samples}.")
    if evidence:
        output.say(f"Digest: {report.digest}")
        output.say(f"Evidence: {to_json(evidence)}")
    if violation:
        output.say(f"The policy allowed it, so violation {violation} has shut it off.")
