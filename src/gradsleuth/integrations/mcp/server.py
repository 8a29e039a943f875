"""The tools. None has an option that writes a file, or that loosens the confinement."""

import json
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from gradsleuth import __version__
from gradsleuth.ask.hunks import Unusable
from gradsleuth.ask.patches import patch_in
from gradsleuth.diagnose.fix_report import diff_of
from gradsleuth.integrations.mcp.calls import Done, call
from gradsleuth.integrations.mcp.results import shortened, summary
from gradsleuth.sandbox.environment import secrets_in

BUDGET_S = 240
_INSTRUCTIONS = (
    "Finds out why a PyTorch training does not work, by running it in a throwaway copy. Start with "
    "diagnose. If that proves no cause, look with inspect, guess, and test the guess with compare "
    "before you edit any file."
)

Target = Annotated[
    str, Field(description="The script and its arguments, as `train.py --epochs 3` or `-m pkg`")
]
Folder = Annotated[str, Field(description="The folder from which the script is started")]
Budget = Annotated[int, Field(gt=0, description="About how many seconds to spend")]
Metric = Annotated[str, Field(description="A printed figure to judge by, as `val_f1:max`")]


class Tools:
    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        # Two trainings at once would share a GPU's memory, and cut each other's budget short.
        self._turn = anyio.Lock()

    async def _execute(
        self,
        context: Context[Any, Any],
        words: Sequence[str],
        target: str,
        folder: str,
        budget: int,
        environment: Mapping[str, str] | None = None,
    ) -> Done:
        try:
            command = [*words, f"--budget={budget}", *self._options, "--", *shlex.split(target)]
        except ValueError as error:
            raise ToolError(f"the target cannot be split as a shell would: {error}") from None

        async def on_progress(seconds: float, text: str) -> None:
            await context.report_progress(seconds, max(budget, seconds), text)

        async with self._turn:
            return await call(command, folder, on_progress, environment, words[0] != "diagnose")

    async def diagnose(
        self,
        context: Context[Any, Any],
        target: Target,
        folder: Folder = ".",
        budget: Budget = BUDGET_S,
        metric: Metric = "",
    ) -> str:
        """Train a PyTorch script in a throwaway copy, and say what is wrong and on which line.

        Gives JSON: findings with their proofs, unproven suspicions, and the health figures.
        """
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "result.json")
            words = ["diagnose", f"--json={path}", *_given(metric=metric)]
            return _summary(path, await self._execute(context, words, target, folder, budget))

    async def inspect(
        self,
        context: Context[Any, Any],
        target: Target,
        folder: Folder = ".",
        lines: Annotated[str, Field(description="Only this part, as `model.py:10-60`")] = "",
        examples: Annotated[bool, Field(description="Also show rows of the user's data")] = False,
        budget: Budget = BUDGET_S,
    ) -> str:
        """Show the source with what each line really made: shapes, types, ranges and counts."""
        words = ["inspect", *_given(lines=lines), *["--no-examples"] * (not examples)]
        done = await self._execute(context, words, target, folder, budget)
        return _text(done, "Ask for a part with `lines`.")

    async def compare(
        self,
        context: Context[Any, Any],
        target: Target,
        folder: Folder = ".",
        patch: Annotated[str, Field(description="A unified diff to try")] = "",
        args: Annotated[str, Field(description="Arguments to try, as `--lr 0.01`")] = "",
        rev: Annotated[str, Field(description="A git revision to set the files against")] = "",
        budget: Budget = BUDGET_S,
        metric: Metric = "",
    ) -> str:
        """Say whether a change trains better, worse or the same, beyond the noise of seeds.

        Give one of patch, args and rev. No file is changed. A change to what is measured, such as
        the held-out rows or the metric's formula, is `not-comparable` and never `better`.
        """
        if sum(map(bool, (patch, args, rev))) != 1:
            raise ToolError("give exactly one of patch, args and rev")
        withheld = secrets_in(os.environ) if patch else ()
        env = {name: value for name, value in os.environ.items() if name not in withheld}
        with tempfile.TemporaryDirectory() as scratch:
            if patch:
                (path := Path(scratch, "change.diff")).write_bytes(_exact(patch, folder))
                patch = str(path)
            words = ["compare", *_given(patch=patch, args=args, rev=rev, metric=metric)]
            return _text(await self._execute(context, words, target, folder, budget, env))

    async def report(
        self,
        folder: Folder = ".",
        run: Annotated[str, Field(description="Its name. The default is the latest")] = "",
    ) -> str:
        """Give the result of a saved or a live run, as diagnose does. Nothing is executed."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "result.json")
            words = ["report", f"--json={path}", *["--", run] * bool(run)]
            return _summary(path, await call(words, folder))

    async def explain(
        self, rule: Annotated[str, Field(description="A rule or a family of rules")] = ""
    ) -> str:
        """Show a rule's manual page, or with no name list the rules."""
        return _text(await call(["explain", *["--", rule] * bool(rule)], os.curdir))


def _given(**options: str) -> list[str]:
    """Joined to its option, no value can pass for another option."""
    return [f"--{name}={value}" for name, value in options.items() if value]


def _exact(diff: str, folder: str) -> bytes:
    """A model's line numbers and counts are seldom right, and git insists on them."""
    root = os.path.realpath(folder)
    try:
        exact = diff_of(patch_in(diff, root), root)
    except (Unusable, OSError, UnicodeError) as why:
        raise ToolError(f"the patch is not tried: {why}") from None
    if not exact:
        raise ToolError("the patch changes no code")
    return exact


def _summary(path: Path, done: Done) -> str:
    if not path.exists():
        raise done.failure()
    return summary(json.loads(path.read_bytes()), done.stderr)


def _text(done: Done, advice: str = "") -> str:
    if not done.stdout.strip():
        raise done.failure()
    crash = f"\nThe script failed:\n{done.failure()}" if done.status else ""
    return shortened(done.stdout + crash, advice)


def server_for(options: Sequence[str]) -> MCPServer:
    """`options` go to each command that executes a script."""
    server = MCPServer(
        "gradsleuth", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"
    )
    tools = Tools(options)
    # These run whatever they are told to, so a client must not take them for mere reading.
    executes = ToolAnnotations(read_only_hint=False, destructive_hint=False)
    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for tool in (tools.diagnose, tools.inspect, tools.compare):
        server.add_tool(tool, annotations=executes, structured_output=False)
    for reader in (tools.report, tools.explain):
        server.add_tool(reader, annotations=reads, structured_output=False)
    return server
