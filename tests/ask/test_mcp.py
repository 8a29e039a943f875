"""The MCP server, through the SDK's own client over stdio; and the skill."""

import json
import os
import re
import sys
from pathlib import Path

import anyio
import psutil
import pytest
import yaml
from mcp import Client, StdioServerParameters
from sandboxed import needs_kernel, state, write
from toy_training import script

from gradsleuth.cli import main
from gradsleuth.cli.parser import build_parser
from gradsleuth.integrations.mcp.results import MAX_CHARACTERS, shortened, summary

SKILL = Path(__file__).parents[2] / "skills" / "gradsleuth" / "SKILL.md"
WAITS = (
    "import time\nprint('gradsleuth: waiting', file=__import__('sys').stderr)\ntime.sleep(600)\n"
)


def connected(folder):
    words = ["-m", "gradsleuth", "mcp"]
    server = StdioServerParameters(
        command=sys.executable, args=words, cwd=folder, env=dict(os.environ)
    )
    return Client(server)


async def text_of(client, tool, *, fails=False, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    [content] = result.content
    assert bool(result.is_error) == fails, content.text
    assert len(content.text) <= MAX_CHARACTERS
    return content.text


def working_in(folder):
    return {one.pid for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == str(folder)}


@needs_kernel
def test_it_lists_explains_refuses_and_can_be_cancelled(tmp_path):
    write(tmp_path, {"train.py": WAITS})

    async def session():
        async with connected(tmp_path) as client:
            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert tools == {"diagnose", "inspect", "compare", "report", "explain"}
            outside = "--- ../x.py\n+++ ../x.py\n@@\n-a\n+b\n"
            refusal = await text_of(client, "compare", fails=True, target="train.py", patch=outside)
            assert "outside the project" in refusal
            assert "no saved run named" in await text_of(client, "report", fails=True, run="--list")

            server = working_in(tmp_path)
            with anyio.fail_after(120), anyio.CancelScope() as call:

                async def cancel(seconds, total, text):
                    if text == "waiting" and working_in(tmp_path) - server:
                        call.cancel()

                await text_of(client, "diagnose", progress=cancel, target="train.py", budget=500)
            assert call.cancelled_caught
            with anyio.fail_after(60):
                while working_in(tmp_path) - server:
                    await anyio.sleep(0.2)
            assert "logits" in await text_of(client, "explain", rule="double-softmax")

    anyio.run(session)


@needs_kernel
@pytest.mark.slow
def test_look_guess_compare_leaves_the_project_as_it_was(tmp_path):
    text = script(clear="", after="open('out/log.txt', 'w').write('ran')")
    write(tmp_path, {"code/train.py": text, "out/log.txt": "mine"})
    before, seen = [state(tmp_path / name) for name in ("code", "out")], []
    step = next(line for line in text.splitlines() if "optimizer.step()" in line)
    guess = f"--- code/train.py\n+++ code/train.py\n@@ -1 +1 @@\n {step}\n+{step}\n"
    guess = guess.removesuffix("step()\n") + "zero_grad()\n"
    where = {"target": "code/train.py", "budget": 600}

    async def note(seconds, total, text):
        seen.append(seconds)

    async def session():
        async with connected(tmp_path) as client:
            found = json.loads(await text_of(client, "diagnose", progress=note, **where))
            assert found["findings"][0]["rule"] == "missing-zero-grad" and found["health"]
            assert json.loads(await text_of(client, "report")) == found
            assert "(900, 8) float32" in await text_of(client, "inspect", **where)
            assert (await text_of(client, "compare", patch=guess, **where)).startswith("better")

    anyio.run(session)
    assert len(seen) > 2 and seen == sorted(set(seen))
    assert [state(tmp_path / name) for name in ("code", "out")] == before


def test_a_long_result_is_cut_and_stays_json():
    findings = [{"rule": str(number), "seen": "x" * 900} for number in range(50)]
    text = summary({"findings": findings, "checks": {"a": "passed"}, "status": 0})
    kept = json.loads(text)
    assert len(text) <= MAX_CHARACTERS and kept["findings"] == findings[: -kept["left_out"]]
    cut = shortened("a" * 99_000 + "the end", "Ask for less.")
    assert len(cut) == MAX_CHARACTERS and cut.endswith("the end") and "Ask for less." in cut


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    assert main(["mcp"]) == 2
    assert "gradsleuth[mcp]" in capsys.readouterr().err


def test_the_skill_fits_its_format_and_its_commands_exist():
    _, front, body = SKILL.read_text(encoding="utf-8").split("---\n", 2)
    fields = yaml.safe_load(front)
    assert fields["name"] == SKILL.parent.name
    assert 0 < len(fields["description"]) <= 1024 and len(fields["compatibility"]) <= 500
    commands = re.findall(r"`gradsleuth ([^`]+)`", body)
    used = {build_parser().parse_args(command.split()).command for command in commands}
    assert used == {"diagnose", "explain", "inspect", "compare"}
