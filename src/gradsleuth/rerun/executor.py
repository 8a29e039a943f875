"""Executes the user's command in a fresh shadow, and judges what it did."""

import contextlib
import errno
import math
import os
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

from msgspec.structs import replace

from gradsleuth.judge.config import Config
from gradsleuth.launch.silence import why_no_training
from gradsleuth.launch.target import command_for, watched_environment
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.printed import require_printed
from gradsleuth.rerun.capacity import Usage
from gradsleuth.rerun.collecting import rescue_traces, tail
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.follow import Followed, GiveUp, GoesOn, Limits, follow, interruptions
from gradsleuth.rerun.progress import Progress
from gradsleuth.rerun.warm import Starter
from gradsleuth.sandbox import caches
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.environment import RANKS, secrets_in
from gradsleuth.sandbox.programs import HELD_BACK, PUBLISHERS, QUEUES
from gradsleuth.sandbox.shadow import Shadow, ShadowError
from gradsleuth.sandbox.start import STREAMS, UNSTARTED, Start
from gradsleuth.sandbox.workspace import Workspace
from gradsleuth.store import saved
from gradsleuth.store.checkout import checkout_of
from gradsleuth.trace.plan import KEEPER, REPLAYER, Keeping, Plan, write_plan
from gradsleuth.trace.ranks import rank_label
from gradsleuth.trace.remedies import ProcessGroup, TrainingEnded

# The first execution's training and its experiments get these shares of the budget. The rest
# allows two re-runs of the same length.
TRAINING_SHARE, MIN_TRAINING_SHARE = 0.25, 0.1
EXPERIMENT_SHARE = 0.2


_PRELUDES = (
    "gradsleuth.sandbox.inside:prelude",
    "gradsleuth.rerun.inside.seeds:prelude",
    "gradsleuth.rerun.inside.eager:prelude",
)
_FINAL_SCORER = "gradsleuth.rerun.inside.final_score:FinalScorer"
_TOGETHER = "gradsleuth.rerun.inside.together:Together"
_INTERVENER = "gradsleuth.rerun.inside.interventions:Intervener"
_EXPERIMENTER = "gradsleuth.experiments.runner:Experimenter"
_TRACER = "gradsleuth.experiments.values.tracer:Tracer"
_REWRITER = "gradsleuth.experiments.values.loading:prelude"
_EXAMPLES = "gradsleuth.experiments.examples.observer:Examples"
AUDITORS = (
    "gradsleuth.experiments.audit.held_out:HeldOutRows",
    "gradsleuth.experiments.audit.fingerprints:Fingerprinter",
)
_OBSERVERS = (_FINAL_SCORER, _TOGETHER, _INTERVENER, _EXPERIMENTER, _TRACER, _REWRITER, *AUDITORS)
# How an overlay refuses another user's folder, and a file system that it cannot cover.
_OVERLAY_REFUSALS = (os.strerror(errno.EOVERFLOW), os.strerror(errno.EROFS))

# "downloads" lets the first execution read from the network, and none publish.
Network = Literal["none", "downloads", "all"]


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
        network: Network = "downloads",
        may_queue: bool = False,
    ) -> None:
        self.config, self.steps, self.budget = config, steps, budget
        self.progress = progress or Progress()
        self.interrupted = threading.Event()
        # How many executions may run side by side.
        self.workers = 1
        # False once the script has failed traced, and worked untraced.
        self.can_trace = True
        self._running, self._slots = 0, threading.Condition()
        self._turns: dict[object, threading.Lock] = {}
        self._network, self._may_queue = network, may_queue
        self._target, self._command, self._confined = tuple(target), command_for(target), confined
        self._started = time.monotonic()
        self._first: Execution | None = None
        self._done: dict[tuple[object, ...], Execution] = {}
        self._has_ranks = self._sealed = False
        self._checkout = checkout_of(os.getcwd())
        self._input_start = _input_position()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            self.interrupted = self._cleanup.enter_context(interruptions())
        try:
            self._workspace = self._cleanup.enter_context(Workspace(os.getcwd()))
            modules = [name.partition(":")[0] for name in (*_PRELUDES, *_OBSERVERS)]
            self._starter = Starter(self._workspace, modules, self._is_late)
            self._cleanup.callback(self._starter.close)
            self._overlaid = self._workspace.why_no_overlay(confined=self._confined) is None
            self._workspace.stand_in_for(() if self._network == "all" else PUBLISHERS)
            self._workspace.stand_in_for(() if self._may_queue else QUEUES)
        except (OSError, ShadowError) as error:
            self._cleanup.close()
            raise UsageError(f"cannot make a shadow directory: {error}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.clear()
        self._cleanup.close()

    @contextlib.contextmanager
    def sealed(self) -> Iterator[None]:
        """For a stranger's edits: no execution has the network, or a secret in its environment."""
        was, self._sealed = self._sealed, True
        try:
            yield
        finally:
            self._sealed = was

    @contextlib.contextmanager
    def keeping_back(self, share: float) -> Iterator[None]:
        """Leave this share of the budget for what comes afterwards."""
        whole, self.budget = self.budget, (1 - share) * self.budget
        try:
            yield
        finally:
            self.budget = whole

    @property
    def seconds_left(self) -> float:
        return self._started + self.budget - time.monotonic()

    def _is_late(self) -> bool:
        return self.interrupted.is_set() or self.seconds_left < 0

    def can_afford(self, executions: int = 1) -> bool:
        needed = math.ceil(executions / self.workers) * self._first.seconds if self._first else 0.0
        return not self.interrupted.is_set() and self.seconds_left > needed

    @property
    def why_spent(self) -> str:
        """Why it cannot afford another execution."""
        stopped = self.interrupted.is_set()
        return "it was interrupted" if stopped else "the budget ran out (--budget gives more)"

    def has_executed(self, change: Change) -> bool:
        """Without the experiments, and with the script's own seeds."""
        plain = (
            key[3:5] == (0, False) and done.change == change for key, done in [*self._done.items()]
        )
        return any(plain)

    def execute(
        self,
        change: Change | None = None,
        *,
        seed: int = 0,
        experiments: bool = False,
        traced: bool = False,
        examples: bool = False,
        audited: bool = False,
        deep_steps: tuple[int, ...] = (),
        keeping: Keeping | None = None,
        replay: Path | None = None,
        echo: bool = False,
        steps: int | None = None,
        seconds: float | None = None,
        give_up: GiveUp | None = None,
        goes_on: GoesOn | None = None,
    ) -> Execution:
        """With `echo`, the script's output is passed on as well as kept. Any thread may call it."""
        change = change or Change()
        edits, command = frozenset(change.edits.items()), change.applied_to(self._target)
        traced = (traced or experiments) and self.can_trace
        request = (edits, command, change.intervention, seed, experiments, deep_steps)
        key = (*request, steps, traced, examples, audited, keeping, replay, self._sealed)
        with self._turns.setdefault(key, threading.Lock()), self._slot():
            first = self._first
            steps = steps or (first.result.steps if first and first.halted else self.steps)
            if key in self._done:
                return self._done[key]
            observers = (_FINAL_SCORER, *[_TRACER] * traced, *[_EXPERIMENTER] * experiments)
            observers += (_TOGETHER, *[_EXAMPLES] * examples)
            observers += (KEEPER,) * bool(keeping) + (REPLAYER,) * bool(replay)
            plan = Plan(
                steps=steps,
                deep_steps=deep_steps,
                synchronous=True,
                preludes=(*_PRELUDES, *[_REWRITER] * traced),
                observers=(
                    *[_INTERVENER] * bool(change.intervention),
                    *observers,
                    *AUDITORS * audited,
                ),
                audited=audited,
                keeping=keeping,
                replay=str(replay or ""),
                experiment_seconds=EXPERIMENT_SHARE * self.budget if experiments else 0.0,
                budget_ends=0.0 if first else time.time() + self.seconds_left,
                seed=seed,
                intervention=change.intervention,
                groups=self.config.groups,
                time=self.config.time,
            )
            deadline = min(self._started + self.budget, time.monotonic() + (seconds or math.inf))
            limits = Limits(
                deadline, self._time_to_train, plan.experiment_seconds, give_up, goes_on
            )
            execution = self._in_new_shadow(change, plan, limits, echo)
            if first is None and execution.metric and execution.works and not execution.halted:
                require_printed(execution.output, execution.metric)
            if not (execution.abandoned or (seconds and execution.cut_off)):
                self._done[key] = execution
            return execution

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        with self._slots:
            self._slots.wait_for(lambda: self._running < self.workers)
            self._running += 1
        try:
            yield
        finally:
            with self._slots:
                self._running -= 1
                self._slots.notify_all()

    def _in_new_shadow(self, change: Change, plan: Plan, limits: Limits, echo: bool) -> Execution:
        usage = Usage() if self._first is None else None
        start = self._start(change)
        with start.shadow as shadow:
            write_plan(shadow.run, replace(plan, sandbox=start.sandbox))
            ending, seconds = self._run(start, limits, change.description, echo, usage)
            execution = self._collect(change, plan.seed, shadow, ending, seconds)
            if usage is None:
                return execution
            refused = any(words in execution.last_error for words in _OVERLAY_REFUSALS)
            if not (shadow.overlaid and execution.result.status and refused):
                self._learn_from(execution, shadow, usage)
                return execution
        self.progress.say("the overlay could not take a write, so the script starts again without")
        self._overlaid = False
        return self._in_new_shadow(change, plan, limits, echo)

    def _learn_from(self, first: Execution, shadow: Shadow, usage: Usage) -> None:
        caches.keep_downloads(shadow, os.environ, first.began, self._workspace.downloads)
        launched = set(shadow.notes(RANKS)) - {rank_label(os.environ)}
        self._has_ranks = bool(launched) or any(run.all(ProcessGroup) for run in first.result.runs)
        self._first = first
        # Two jobs would ask for the same port, and two readers would share the input's position.
        if not self._has_ranks and self._input_start is None:
            self.workers = usage.workers()

    def _time_to_train(self, start_up: float) -> float:
        """A script that is slow to start trains for less, to leave time for a re-run."""
        if self._first is not None:
            return self.budget
        spare = self.seconds_left - EXPERIMENT_SHARE * self.budget - start_up
        return min(max(spare / 2, MIN_TRAINING_SHARE * self.budget), TRAINING_SHARE * self.budget)

    def _access(self) -> Access:
        is_first = self._first is None
        if self._network == "none" or self._sealed:
            own = self._overlaid and (is_first or self._has_ranks)
            withheld = secrets_in(os.environ) if self._sealed else ()
            return Access(sockets=own, own_network=own, withheld=withheld)
        is_open = self._network == "all"
        return Access(
            sockets=is_first or is_open or self._has_ranks,
            downloads=is_first or is_open,
            writable=caches.written_in_place(self._workspace.cwd, os.environ) if is_first else (),
            publishes=is_open,
        )

    def _start(self, change: Change) -> Start:
        command, access = list(change.applied_to(self._command)), self._access()
        try:
            shadow = self._workspace.new_shadow(
                command, overlaid=self._overlaid, edits=change.edits
            )
        except ShadowError as error:
            raise UsageError(str(error)) from None
        env = watched_environment(
            shadow.run, self._workspace.environment(shadow, access, os.environ)
        )
        env |= {"PYTHONUNBUFFERED": "1"}
        has_input = self._first is None or self._input_start is not None
        return Start(tuple(shadow.command(command)), env, shadow, access, self._confined, has_input)

    def _run(
        self, start: Start, limits: Limits, label: str, echo: bool, usage: Usage | None
    ) -> tuple[Followed, float]:
        shadow = start.shadow
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)
        with contextlib.ExitStack() as files:
            readers = {
                name: files.enter_context((shadow.run / name).open("w+b")) for name in STREAMS
            }
            try:
                child = self._starter.start(start)
            except OSError as error:
                raise UsageError(f"cannot run {self._command[0]}: {error.strerror}") from None
            began = time.monotonic()

            def on_poll(steps: int) -> None:
                for name, reader in readers.items() if echo else ():
                    self.progress.pass_on(shadow.user_bytes(reader.read()), name)
                text = f"{label or 'the script as it is'}: step {steps:,}"
                self.progress.bar(1 - self.seconds_left / self.budget, text)
                if usage is not None:
                    usage.sample(child.pid)

            ending = follow(child, shadow.run, limits, self.interrupted, on_poll)
        if reasons := shadow.notes(UNSTARTED):
            raise UsageError(f"cannot run {self._command[0]}: {reasons[0]}")
        return ending, time.monotonic() - began

    def _collect(
        self, change: Change, seed: int, shadow: Shadow, ending: Followed, seconds: float
    ) -> Execution:
        source, folder = shadow.run, Path(self._workspace.new_folder())
        traces = rescue_traces(shadow, folder)
        manifest = saved.Manifest(
            command=change.applied_to(self._target),
            checkout=self._checkout,
            root=shadow.origin,
            started=time.time() - seconds,
            status=ending.status,
            settings=saved.settings_of(traces.runs()),
            held_back=tuple(shadow.notes(HELD_BACK)),
        )
        if not any(run.steps for run in traces.runs()):
            why = why_no_training(source, self._command, ending.status)
            late = "The budget ran out before the first weight update: give it more with --budget."
            manifest = replace(manifest, problems=(late if ending.timed_out else why,))
        saved.write_manifest(folder, manifest)
        stdout, stderr = (tail(source / name, shadow) for name in STREAMS)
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
            metric=self.config.metric,
        )


def _input_position() -> int | None:
    """Where standard input stands, if it is a file that every execution can read again."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.lseek(0, 0, os.SEEK_CUR)
    return None
