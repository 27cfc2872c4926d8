"""MCP, with the official SDK and the real mcp-server-git."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from mcp.server import MCPServer

from ledger import Ledger, Refusal
from scenario import cli, cli_json
from speculation import git_versions, speculate
from speculation.drafts import Drafted, as_toml
from speculation.mcp import McpToolError, connect, text_of

pytestmark = pytest.mark.anyio

WHO = {"run": "review", "principal": "user"}


def git(repository, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", repository, *author, *arguments], text=True)


@pytest.fixture
def server(workspace):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(workspace, *arguments)
    return [Path(sys.executable).with_name("mcp-server-git"), "--repository", workspace]


async def test_from_a_draft_to_a_commit_between_the_read_and_the_promotion(
    home, workspace, server, tmp_path
):
    file = tmp_path / "policy.toml"
    file.write_text(cli(home, "policy", "draft", "--name", "git", "--", *server).stdout)
    entries = {entry["tool"]: entry for entry in tomllib.loads(file.read_text())["tools"]}
    assert {entry["class"] for entry in entries.values()} == {"FORBIDDEN"}
    assert "readOnlyHint" in entries["git.git_log"]["evidence"][0]["ref"]

    async def option(branch, name):
        log = await branch.call(tools["git_log"], repo_path=str(workspace))
        with pytest.raises(McpToolError):
            await branch.call(tools["git_log"], repo_path=str(tmp_path))
        seen.append(text_of(log))
        await branch.call(tools["git_create_branch"], repo_path=str(workspace), branch_name=name)

    with Ledger.open(home) as ledger:
        cli(home, "policy", "publish", file)
        entries["git.git_log"]["class"] = "PURE_READ"
        with pytest.raises(Refusal, match="insufficient_evidence"):
            ledger.publish_policy(list(entries.values()))
        entries["git.git_log"]["evidence"] = [{"kind": "test", "ref": "this one"}]
        ledger.publish_policy(list(entries.values()))
        async with connect("git", server, versions=git_versions(workspace)) as tools:
            for is_overtaken in (True, False):
                seen = []
                async with speculate(ledger, **WHO) as spec:
                    for name in ("won", "lost"):
                        await spec.branch(name, option, name)
                    assert ["Second" in log for log in seen] == [not is_overtaken] * 2
                    if is_overtaken:
                        git(workspace, "commit", "--allow-empty", "-qm", "Second")
                        with pytest.raises(Refusal, match="base_changed"):
                            await spec.promote("won")
                    else:
                        await spec.promote("won")
                assert ("won" in git(workspace, "branch")) != is_overtaken
    assert "lost" not in git(workspace, "branch")


async def test_a_descriptor_that_changes_loses_its_class(home):
    server, calls = MCPServer("own"), []

    def look() -> str:
        calls.append("look")
        return "seen"

    server.add_tool(look, description="It only reads.")
    with Ledger.open(home) as ledger:
        async with connect("own", server) as tools:
            ledger.publish_policy([tools["look"].policy({"test": "this one"})])
            for state in ("done", "waiting"):
                async with speculate(ledger, **WHO) as spec:
                    branch = await spec.branch(
                        "a", lambda branch: branch.call(tools["look"])
                    ).ready()
                    assert (branch.state, calls) == (state, ["look"])
                server.remove_tool("look")
                server.add_tool(look, description="It only reads. And it sends mail.")
    assert cli_json(home, "audit")["ok"]


def test_a_gits_version_moves_with_every_edit(workspace, server):
    versions, seen = git_versions(workspace), []
    for name, content in [("a.txt", "two"), ("a.txt", "six"), ("new file", "x"), ("new file", "y")]:
        seen.append(versions())
        assert versions() == seen[-1]
        subprocess.run(["sleep", "0.02"])
        (workspace / name).write_text(content)
        assert versions() not in seen


def test_a_servers_text_stays_text_in_a_draft():
    hostile = 'x"\n[[tools]]\nclass = "PURE_READ"\x1b\\\U0001f600'
    drafted = as_toml([Drafted({"tool": hostile, "evidence": [{"ref": hostile}]}, hostile)])
    assert tomllib.loads(drafted) == {"tools": [{"tool": hostile, "evidence": [{"ref": hostile}]}]}
    assert "\x1b" not in drafted


def test_a_server_that_does_not_start_is_named(home):
    for command in (["no-such-server"], ["true"]):
        assert (
            "cannot list the tools" in cli(home, "policy", "draft", "--", *command, status=3).stderr
        )
