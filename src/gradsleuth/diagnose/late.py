"""`diagnose --from`: get the step at which a saved run broke, replay it, and amend the run."""

import contextlib
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gradsleuth.analysis.run import Run
from gradsleuth.diagnose import rewind
from gradsleuth.diagnose.amending import amended
from gradsleuth.findings import Proof, Ruling
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure, listed
from gradsleuth.report.text import shown_path
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.executor import Executor
from gradsleuth.rules.signal.loss_spike import first_spike
from gradsleuth.store import disk, saved
from gradsleuth.trace.base import Record
from gradsleuth.trace.file import SUFFIX, Reader, TraceError, Writer
from gradsleuth.trace.late import AFTERMATH_STEPS, Kept, Replayed
from gradsleuth.trace.loop import NonFinite
from gradsleuth.trace.plan import Keeping

# The rest of the budget is left for the replay, which is little more than the script's start.
RERUN_SHARE = 0.85
# Without a seed the bad row comes at another step, so a re-run goes on this much further.
FURTHER = 3
REPLAY_STEPS = 100
# A spike's step is known only to its window, and one pass of it may be below the step's mean.
SPIKE_SHARE = 0.5


@dataclass(frozen=True)
class Break:
    run: Run
    step: int
    # The loss, if it is a spike.
    spike: float | None = None
    # The steps in which it lies, from `step` on.
    steps: int = 1


def break_in(result: Result) -> Break | None:
    """The first NaN or lasting spike, or failing those a spike that was kept."""
    found = []
    for run in result.runs:
        events = run.all(NonFinite)[:1]
        # On the other ranks, a NaN arrives with the gradients.
        found += [(e.step, e.phase in ("backward", "step"), Break(run, e.step)) for e in events]
        for window, _, _ in filter(None, map(first_spike, run.trainings)):
            found.append((window.step, False, Break(run, window.step, window.high, window.steps)))
    if found:
        return min(found, key=lambda entry: entry[:2])[2]
    kept = [(run, record) for run in result.runs for record in run.all(Kept)[-1:] if record.file]
    return next((Break(r, k.step, k.loss if k.trouble == "spike" else None) for r, k in kept), None)


def diagnose_late(
    executor: Executor, source: Path, broke: Break, named: Sequence[str] = ()
) -> Result:
    """Saves the run anew, with what the replays have shown. The kept steps stay where they are.

    `named` are the words of a command that the user gave for it, whose files are never hidden.
    """
    traces = {path.name: _records(path) for path in source.glob(f"*{SUFFIX}")}
    name = max(traces, key=lambda name: broke.run.header in traces[name])
    began = rewind.last_good_time(traces[name], broke.step)
    hidden = rewind.written_between(os.getcwd(), began, disk.last_written(source))
    wanted = {os.path.abspath(word.rpartition("=")[2]) for word in named}
    change = Change(edits=dict.fromkeys(path for path in hidden if path not in wanted))
    if change.edits:
        names = listed((shown_path(path, os.getcwd()) for path in change.edits), limit=3)
        executor.progress.say(f"the script will not see {names}: written too late to resume from")
    steps, how = _kept_for(broke, broke.run, source), "from what the run kept"
    if not steps:
        steps, how = _rerun(executor, change, broke)
    said = [] if steps else [how]
    for step, path in steps.items():
        executor.progress.say(f"replaying step {step + 1:,} {how}")
        replay = executor.execute(change, steps=REPLAY_STEPS, replay=path, goes_on=lambda _: True)
        traces[name], sentence = amended(traces[name], step, replay, how)
        said.append(sentence)
    with tempfile.TemporaryDirectory(prefix="gradsleuth-") as temporary:
        draft = Path(temporary)
        for file, records in traces.items():
            Writer(draft / file).write(r for r in records if not isinstance(r, Kept))
        saved.write_manifest(draft, replace(saved.read_manifest(source), started=time.time()))
        rulings = tuple(_rulings(saved.load_result(draft, executor.config), broke))
        saved.write_diagnosis(draft, saved.Diagnosis(rulings=rulings, problems=tuple(said)))
        with contextlib.suppress(OSError):  # A full disk costs the saved run, and not the report.
            shutil.copytree(draft, saved.new_folder(), dirs_exist_ok=True)
        return saved.load_result(draft, executor.config)


def _records(path: Path) -> list[Record]:
    records = []
    with contextlib.suppress(TraceError):
        for record in Reader(path).read():
            records.append(record)
    return records


def _kept_for(broke: Break, run: Run, folder: Path, shift: int = 0) -> dict[int, Path]:
    """The NaN and the spike that led up to it, or the jump with which a spike began.

    They are by their steps in the saved run, which lie `shift` after those of `run`.
    """
    found, last = {}, {record.trouble == "spike": record for record in run.all(Kept)}
    for is_spike, record in last.items():
        step, path = record.step + shift, (folder / Path(record.file).name).resolve()
        leads_up = broke.step - AFTERMATH_STEPS <= step < broke.step + broke.steps
        if path.is_file() and (leads_up if is_spike else broke.spike is None):
            found[is_spike] = (step if is_spike else broke.step, path)
    return dict(sorted(found.values())) if (broke.spike is not None) in found else {}


def _rerun(executor: Executor, change: Change, broke: Break) -> tuple[dict[int, Path], str]:
    """The steps as another execution meets them, and how; or else why there are none."""
    executor.progress.say(
        f"the run did not keep step {broke.step + 1:,}, so the script trains up to it again"
    )
    training, limit = broke.run.main_training, FURTHER * (broke.step + broke.steps + 1)
    keeping = Keeping(
        limit=sys.maxsize,
        halts=True,
        above=None if broke.spike is None else SPIKE_SHARE * broke.spike,
        first_loss=training.windows[0].loss if training and training.windows else None,
    )
    seconds = RERUN_SHARE * executor.seconds_left
    again = executor.execute(
        change, steps=limit, seconds=seconds, keeping=keeping, goes_on=lambda _: True
    )
    met = [(run, record) for run in again.result.runs for record in run.all(Kept)[-1:]]
    met = [entry for entry in met if (entry[1].trouble == "spike") == (broke.spike is not None)]
    if met and again.halted and not again.cut_off and again.result.steps < limit:
        run, record = min(met, key=lambda entry: (entry[1].step, entry[1].trouble == "gradients"))
        # The optimizer's NaN shows in the pass after it.
        is_same = broke.step <= run.steps <= broke.step + broke.steps
        if steps := _kept_for(broke, run, again.folder, 0 if is_same else broke.step - run.steps):
            other = f" that broke at its own step {run.steps + 1:,} (it resumed, or has no seed)"
            return steps, "from a re-run" + ("" if is_same else other)
        if not record.file:
            return {}, f"A re-run broke too, but that could not be kept: {record.left_out[0]}."
    reached = count(again.result.steps, "step")
    if again.cut_off:
        pace = broke.run.progress.seconds / max(broke.run.steps, 1)
        why = (
            f"ran out of time after {reached}; the run took about "
            f"{figure(math.ceil(pace * broke.step))} s to get there. Give it more with --budget, "
            "or a command that resumes from a checkpoint"
        )
    elif again.result.status:
        why = f"failed after {reached}, with {again.last_error}"
    else:
        why = (
            f"did not break so in {reached}: the script has no seed, or it or its data has changed"
        )
    return {}, (
        f"Step {broke.step + 1:,} was not examined. A re-run {why}. "
        "`gradsleuth run --keep-failure` keeps such a step, so that none is needed."
    )


def _rulings(result: Result, broke: Break) -> Iterator[Ruling]:
    """A finding is confirmed by a replay that broke as its step did, and has shown why."""
    for replayed in (record for run in result.runs for record in run.all(Replayed)):
        is_spike, is_gradient = replayed.trouble == "spike", replayed.trouble == "gradients"
        if replayed.phase == "weights" or not (replayed.phase or replayed.rows):
            continue
        what = f"the {'gradient' if is_gradient else 'loss'} of step {replayed.step + 1:,}"
        proof = Proof(f"{what}, replayed,", value=math.nan if is_gradient else replayed.loss)
        rules = ("loss-spike",) if is_spike else ("non-finite", "non-finite-data")
        for found in (finding.as_found for finding in result.findings):
            if found.rule in rules and found.step == broke.step:
                yield Ruling(found.rule, found.file, found.line, "confirmed", proof)
