"""Executes the user's command in a fresh shadow, and judges what it did."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from gradsleuth.analysis.folder import Traces
from gradsleuth.config import Config
from gradsleuth.errors import UsageError
from gradsleuth.judge.result import Result
from gradsleuth.launch.silence import why_no_training
from gradsleuth.launch.target import command_for, watched_environment
from gradsleuth.rerun.follow import Followed, GiveUp, Limits, follow, interruptions
from gradsleuth.rerun.progress import Progress
from gradsleuth.sandbox import confine
from gradsleuth.sandbox import shadow as shadows
from gradsleuth.sandbox.environment import Access, environment, first_access
from gradsleuth.store import saved
from gradsleuth.trace.base import mapped
from gradsleuth.trace.file import SUFFIX, Reader, TraceError, Writer
from gradsleuth.trace.plan import Intervention, Plan, Sandbox, write_plan
from gradsleuth.trace.remedies import ProcessGroup, TrainingBegan, TrainingEnded

# The first execution's training and its experiments get these shares of the budget. The rest
# allows two re-runs of the same length.
TRAINING_SHARE, MIN_TRAINING_SHARE = 0.25, 0.1
EXPERIMENT_SHARE = 0.2
# The end of each stream is kept: a script's last figures, or its traceback.
TAIL_BYTES = 16 * 1024

_PRELUDES = (
    "gradsleuth.sandbox.redirect:prelude",
    "gradsleuth.rerun.inside.seeds:prelude",
    "gradsleuth.rerun.inside.eager:prelude",
)
_FINAL_SCORER = "gradsleuth.rerun.inside.final_score:FinalScorer"
_INTERVENER = "gradsleuth.rerun.inside.interventions:Intervener"
_EXPERIMENTER = "gradsleuth.experiments.runner:Experimenter"


@dataclass(frozen=True)
class Change:
    """What sets an execution apart from the script as it is."""

    description: str = ""
    # The new bytes of each edited file, by the user's path.
    edits: Mapping[str, bytes] = field(default_factory=dict)
    intervention: Intervention | None = None
    # The edits as a report shows them.
    diff: str | None = None


@dataclass(frozen=True)
class Execution:
    change: Change
    result: Result
    # Its traces, under the user's paths, and its manifest. They last as long as the executor.
    folder: Path
    stdout: str
    stderr: str
    # Without the experiments, so that it foretells what a re-run costs.
    seconds: float
    halted: bool
    # The clock or the user ended it, and not the script or the limit on steps.
    cut_off: bool
    seed: int = 0
    # The caller gave up on it.
    abandoned: bool = False

    @property
    def works(self) -> bool:
        """Whether it trained, and then ended well or was halted by us."""
        return self.result.steps > 0 and not self.result.status and not self.abandoned

    @property
    def last_error(self) -> str:
        lines = [line for line in self.stderr.splitlines() if line.strip()]
        errors = [line for line in lines if "Error" in line.partition(":")[0]]
        return (errors or lines or [f"status {self.result.status}"])[-1].strip()[:200]


class Executor:
    """All the executions of one command. The first may download, and sets the others' length."""

    def __init__(
        self,
        target: Sequence[str],
        config: Config,
        *,
        steps: int,
        budget: float,
        confined: bool,
        progress: Progress | None = None,
    ) -> None:
        self.config, self.steps, self.budget = config, steps, budget
        self.progress = progress or Progress()
        self.interrupted = threading.Event()
        # How many executions may run side by side.
        self.workers = 1
        self._turn = threading.Lock()
        self._target, self._command, self._confined = tuple(target), command_for(target), confined
        self._started = time.monotonic()
        self._first: Execution | None = None
        self._done: dict[object, Execution] = {}
        self._downloads: dict[str, str] = {}
        self._input_start = _input_position()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            self.interrupted = self._cleanup.enter_context(interruptions())
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.clear()
        self._cleanup.close()

    @property
    def seconds_left(self) -> float:
        return self._started + self.budget - time.monotonic()

    def can_afford(self, executions: int = 1) -> bool:
        needed = executions * self._first.seconds if self._first else 0.0
        return not self.interrupted.is_set() and self.seconds_left > needed

    @property
    def why_spent(self) -> str:
        """Why it cannot afford another execution."""
        stopped = self.interrupted.is_set()
        return "it was interrupted" if stopped else "the budget ran out (--budget gives more)"

    def execute(
        self,
        change: Change | None = None,
        *,
        seed: int = 0,
        experiments: bool = False,
        deep_steps: tuple[int, ...] = (),
        echo: bool = False,
        steps: int | None = None,
        give_up: GiveUp | None = None,
    ) -> Execution:
        """With `echo`, the script's output is passed on as well as kept."""
        change, first = change or Change(), self._first
        steps = steps or (first.result.steps if first and first.halted else self.steps)
        edits = frozenset(change.edits.items())
        key = (edits, change.intervention, seed, experiments, deep_steps, steps)
        if key in self._done:
            return self._done[key]
        with self._turn, contextlib.ExitStack() as scope:
            began = time.monotonic()
            shadow = scope.enter_context(self._shadow(change))
            access = self._access(shadow)
            observers = (_FINAL_SCORER, *[_EXPERIMENTER] * experiments)
            plan = Plan(
                steps=steps,
                deep_steps=deep_steps,
                synchronous=True,
                preludes=_PRELUDES,
                observers=(*[_INTERVENER] * bool(change.intervention), *observers),
                experiment_seconds=EXPERIMENT_SHARE * self.budget if experiments else 0.0,
                sandbox=Sandbox(shadow.root, access.writable, access.sockets, shadow.edited),
                seed=seed,
                intervention=change.intervention,
            )
            ending = self._run(shadow, access, plan, change.description, echo, give_up)
            execution = self._collect(change, seed, shadow, ending, time.monotonic() - began)
            if first is None:
                self._first, self._downloads = execution, shadow.downloads(_began(execution))
                if self._downloads:  # Later shadows link to them.
                    self._cleanup.push(scope.pop_all())
        if not execution.abandoned:
            self._done[key] = execution
        return execution

    def _time_to_train(self, start_up: float) -> float:
        """A script that is slow to start trains for less, to leave time for a re-run."""
        if self._first is not None:
            return self.budget
        spare = self.seconds_left - EXPERIMENT_SHARE * self.budget - start_up
        return min(max(spare / 2, MIN_TRAINING_SHARE * self.budget), TRAINING_SHARE * self.budget)

    def _shadow(self, change: Change) -> shadows.Shadow:
        try:
            return shadows.create(
                os.getcwd(), self._command, edits=change.edits, downloads=self._downloads
            )
        except shadows.ShadowError as error:
            raise UsageError(str(error)) from None

    def _access(self, shadow: shadows.Shadow) -> Access:
        if self._first is None:
            return first_access(shadow, os.environ)
        return Access(sockets=any(run.all(ProcessGroup) for run in self._first.result.runs))

    def _run(
        self,
        shadow: shadows.Shadow,
        access: Access,
        plan: Plan,
        label: str,
        echo: bool,
        give_up: GiveUp | None,
    ) -> Followed:
        (folder := Path(shadow.root, "run")).mkdir()
        write_plan(folder, plan)
        env = watched_environment(folder, environment(shadow, access, os.environ))
        env |= {"PYTHONUNBUFFERED": "1"}
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)
        has_input = self._first is None or self._input_start is not None
        with contextlib.ExitStack() as files:
            names = ("stdout", "stderr")
            sinks = [files.enter_context((folder / name).open("ab")) for name in names]
            readers = {name: files.enter_context((folder / name).open("rb")) for name in names}

            def start() -> subprocess.Popen[bytes]:
                return subprocess.Popen(
                    shadow.command(self._command),
                    cwd=shadow.cwd,
                    env=env,
                    stdin=None if has_input else subprocess.DEVNULL,
                    stdout=sinks[0],
                    stderr=sinks[1],
                    start_new_session=True,
                )

            def on_poll(steps: int) -> None:
                for name, reader in readers.items() if echo else ():
                    self.progress.pass_on(shadow.user_bytes(reader.read()), name)
                text = f"{label or 'the script as it is'}: step {steps:,}"
                self.progress.bar(1 - self.seconds_left / self.budget, text)

            try:
                child = (
                    confine.call_confined(start, shadow.root, access) if self._confined else start()
                )
            except OSError as error:
                raise UsageError(f"cannot run {self._command[0]}: {error.strerror}") from None
            limits = Limits(
                self._started + self.budget, self._time_to_train, plan.experiment_seconds, give_up
            )
            return follow(child, folder, limits, self.interrupted, on_poll)

    def _collect(
        self, change: Change, seed: int, shadow: shadows.Shadow, ending: Followed, seconds: float
    ) -> Execution:
        source = Path(shadow.root, "run")
        folder = Path(tempfile.mkdtemp(prefix="gradsleuth-"))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        for trace in source.glob(f"*{SUFFIX}"):
            _copy_trace(trace, folder / trace.name, shadow)
        traces = Traces(folder)
        traces.read()
        manifest = saved.Manifest(
            command=self._target,
            root=shadow.origin,
            started=time.time() - seconds,
            status=ending.status,
        )
        if not any(run.steps for run in traces.runs()):
            why = why_no_training(source, self._command, ending.status)
            late = "The budget ran out before the first weight update: give it more with --budget."
            manifest = replace(manifest, problems=(late if ending.timed_out else why,))
        saved.write_manifest(folder, manifest)
        stdout, stderr = (_tail(source / name, shadow) for name in ("stdout", "stderr"))
        result = saved.result_of(traces, manifest, self.config)
        cut_off = ending.timed_out or self.interrupted.is_set()
        ends = [record.time for run in result.runs for record in run.all(TrainingEnded)]
        seconds = max(ends) - manifest.started if ends else seconds
        return Execution(
            change,
            result,
            folder,
            stdout,
            stderr,
            seconds,
            ending.halted,
            cut_off,
            seed,
            ending.abandoned,
        )


def _input_position() -> int | None:
    """Where standard input stands, if it is a file that every execution can read again."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.lseek(0, 0, os.SEEK_CUR)
    return None


def _began(execution: Execution) -> float:
    times = [record.time for run in execution.result.runs for record in run.all(TrainingBegan)]
    return min(times, default=time.time())


def _tail(path: Path, shadow: shadows.Shadow) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        return shadow.user_bytes(file.read()).decode(errors="replace")


def _copy_trace(source: Path, destination: Path, shadow: shadows.Shadow) -> None:
    """Copy a trace, with the user's paths in place of the shadow's."""
    records, mark = [], os.fsencode(os.path.basename(shadow.root))
    with contextlib.suppress(TraceError):  # A process that we killed may have been writing.
        for record in Reader(source).read():
            named = mark in msgspec.msgpack.encode(record)
            records.append(mapped(record, str, shadow.user_text) if named else record)
    Writer(destination).write(records)
