"""`specledger policy`."""

from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import Refusal
from ledger.stores import require_ledger
lazy from ledger.home import Home
lazy from ledger.inputs.policy_file import read_policy
lazy from ledger.model.results import require_ok
lazy from ledger.reads import inspection
lazy from speculation.drafts import as_toml, draft_policy

from .. import output
from ..options import Json, home_of, open_existing
from .mcp import HeaderEnv, Server, ServerName, address_of, headers_of


def publish(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A .toml or .json file with a list, `tools`.")],
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="List the tickets that publishing would discard, and record nothing."
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Put a policy in force. A new generation discards every live ticket.

    Example: specledger policy publish policy.toml --dry-run
    """
    home = home_of(context)
    require_ledger(home)
    command = read_policy(file)
    if dry_run:
        _preview(home, command, json)
        return
    before = inspection.policy_in_force(home).generation
    with open_existing(context) as ledger:
        result = ledger.apply(command)
    if json:
        output.print_json(result)
    require_ok(result)
    if not json:
        verb = "was already" if result["generation"] == before else "is"
        tools = output.count(len(command["tools"]), "tool")
        output.say(f"Generation {result['generation']} {verb} in force, with {tools}.")


def draft(
    server: Server, name: ServerName = "mcp", header_env: HeaderEnv = None, json: Json = False
) -> None:
    """Print a policy with an MCP server's tools and their digests, all FORBIDDEN.

    Example: specledger policy draft --name git -- mcp-server-git --repository .
    """
    tools = draft_policy(name, address_of(server), headers_of(header_env))
    if json:
        output.print_json({"tools": [tool.entry for tool in tools]})
    else:
        print(as_toml(tools), end="")


def _preview(home: Home, command: object, json: bool) -> None:
    try:
        preview = inspection.preview_policy(home, command)
    except Refusal as refusal:
        if json:
            output.print_json({"ok": False, "code": refusal.code, "message": refusal.message})
        raise
    if json:
        output.print_json(preview)
    elif not preview.changed:
        output.say(f"This is generation {preview.generation}, in force: nothing would change.")
    else:
        discards = output.count(len(preview.discards), "live ticket")
        output.say(f"This would be generation {preview.generation}, and would discard {discards}.")
        if preview.discards:
            columns = inspection.Discarded.__struct_fields__
            output.print_table(
                columns, ([getattr(d, c) for c in columns] for d in preview.discards)
            )


def show(context: typer.Context, json: Json = False) -> None:
    """Show the policy in force.

    Example: specledger policy show --json > policy.json
    """
    home = home_of(context)
    require_ledger(home)
    policy = inspection.policy_in_force(home)
    tools = policy.tools_by_digest.values()
    if json:
        entries = [inspection.as_published(tool) for tool in tools]
        digest = policy.digest or None
        output.print_json({"generation": policy.generation, "digest": digest, "tools": entries})
        return
    if not policy.generation:
        output.say("No policy is published, so every tool is forbidden.")
        return
    output.say(f"Generation {policy.generation} ({policy.digest})")
    output.say()
    output.print_table(
        ["tool", "class", "traffic", "max_ttl_ms", "approval", "evidence", "limits", "digest"],
        (
            [
                tool.tool,
                tool.tool_class,
                tool.traffic,
                tool.max_ttl_ms,
                "needed" if tool.needs_approval else "",
                ", ".join(evidence.kind for evidence in tool.evidence),
                "; ".join(
                    f"{limit.unit}: {limit.max_amount} a hold, {limit.max_outstanding} a resource"
                    for limit in (tool.hold.limits if tool.hold else ())
                ),
                tool.digest,
            ]
            for tool in tools
        ),
    )
