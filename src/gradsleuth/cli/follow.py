"""`gradsleuth report --follow`. It only reads, so the job may be on another machine."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.cli.live import Announcer
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count
from gradsleuth.report.terminal import Terminal
from gradsleuth.store import saved
from gradsleuth.store.shared_folder import has_launchers

POLL_S = 1.0
# The follower may share a machine with the job, or a file server with many.
MAX_BUSY_SHARE = 0.05
# Once one node's launcher has ended, the other nodes get this long to write their last.
LAST_WORDS_S = 10.0
# A silence is first mentioned after this long, and again each time that it has doubled.
SILENCE_S = 300.0


def await_run(name: str | None, terminal: Terminal) -> Path:
    """A job that waits in a queue has not written to its folder yet."""
    told = False
    while True:
        try:
            return saved.find_run(name)
        except UsageError:
            if name is None or not Path(name).is_dir():
                raise
        if not told:
            terminal.show([f"gradsleuth: waiting for a run to begin in {name}"])
            told = True
        time.sleep(POLL_S)


def follow(folder: Path, config: Config, terminal: Terminal | None) -> None:
    """Show the run as it grows, until it ends or the user has seen enough."""
    traces, announcer = Traces(folder), Announcer(terminal)
    heard, patience = time.monotonic(), SILENCE_S
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            began, manifest = time.monotonic(), saved.read_manifest(folder)
            grew, runs = traces.read(), traces.runs()
            heard, patience = (began, SILENCE_S) if grew else (heard, patience)
            ended = all(run.progress.ending for run in runs) or began - heard > LAST_WORDS_S
            if manifest.status is not None and (ended or not has_launchers(folder)):
                break
            if terminal and grew and any(run.steps for run in runs):
                result = replace(judge(runs, config, live=True), root=manifest.root)
                announcer.announce(result)
                terminal.progress(result)
            elif terminal and began - heard > patience:
                patience *= 2
                silence = count(round((began - heard) / 60), "minute")
                terminal.show([f"gradsleuth: nothing new for {silence}; it may have been killed"])
            time.sleep(max(POLL_S, (time.monotonic() - began) / MAX_BUSY_SHARE))
