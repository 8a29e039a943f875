"""The observer that records tapes while a script trains, and experiments when it ends."""

import contextlib
import functools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.experiments.collector import Collector
from gradsleuth.experiments.recording import MAX_REFUSALS, Recording
from gradsleuth.experiments.state import clone_optimizer, no_autocast, private_randomness
from gradsleuth.experiments.tape.memory import room_for_tapes, within_free_memory
from gradsleuth.experiments.tape.ops import Inconclusive
from gradsleuth.experiments.tape.recorder import Recorder
from gradsleuth.experiments.tape.sampling import Sampling
from gradsleuth.experiments.tape.shards import Shards
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.events import Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit
from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.trace.base import mapped
from gradsleuth.trace.experiments import Place

# Of a script's many trainings, the longest few are kept.
MAX_RECORDINGS = 3
# Recording slows a step several times over. It may take this share of the experiments' time.
RECORDING_SHARE = 0.25
# The clipping threshold is read off the gradients in this many steps.
CLIPPING_STEPS = 50
# A slow model's experiments may take more than their share, but leave time for two re-runs.
RESERVED_RUNS = 2.5


def _tidy(handler: Callable[..., None]) -> Callable[..., None]:
    """A failure switches this observer off, and it must not leave its modes on."""

    @functools.wraps(handler)
    def tidy(self: "Experimenter", *args: Any) -> None:
        if threading.get_ident() == self._thread:
            try:
                handler(self, *args)
            except Exception:
                self._close()
                raise

    return tidy


class Experimenter(Observer):
    name = "experiments"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._thread = threading.get_ident()
        self._sampling = Sampling()
        self._collector = Collector(probe, self._sampling)
        self._shards = Shards(self._needs_weights)
        self._recordings: dict[Fit, Recording] = {}
        # The recording that stepped last, the count of backward passes then, and who follows whom.
        self._last: Recording | None = None
        self._backwards = 0
        self._follows: dict[Recording, Recording] = {}
        self._recorder: Recorder | None = None
        self._recorded: Recording | None = None
        self._validating = False
        # The model that is running has yet to take its first step.
        self._is_new = False
        self._began = self._seconds = self._norm = 0.0
        self._born = time.monotonic()
        self._guard: contextlib.ExitStack | None = None

    def sleep_until(self) -> float:
        return 0

    def before_step(self, step: Step) -> None:
        fit = step.fit
        self._before_write(lambda owner: owner.grad is not None)
        if fit in self._recordings or fit.steps:
            return
        self._thread = threading.get_ident()
        last = self._last
        joins = last is not None and last.steps == 1 and self._backwards == self.probe.backwards
        # A step with a closure has had no backward yet, so it cannot be sharing one.
        joins = joins and self.probe.backwards > fit.backwards_before
        recording = last if last is not None and joins else Recording(0)
        self._pause(keep=False)
        self._enrol(recording, fit)
        self._recordings[fit] = recording
        distinct = sorted(
            set(self._recordings.values()) - {recording}, key=lambda s: (s.steps, s.fit)
        )
        for old in distinct[: 1 - MAX_RECORDINGS]:
            self._recordings = {f: s for f, s in self._recordings.items() if s is not old}
            self._follows = {}

    @_tidy
    def after_step(self, step: Step) -> None:
        recording = self._recordings.get(step.fit)
        self._pause(keep=recording is self._recorded)
        if recording is None:
            self._last = None
            return
        recording.fit = recording.fit or step.fit.id
        if recording.fit == step.fit.id:
            recording.steps += 1
            recording.batches_per_step = max(recording.batches_per_step, len(step.backwards))
        for group, peak in zip(
            step.fit.param_groups(), recording.groups.get(id(step.fit), ()), strict=False
        ):
            if isinstance(group.get("lr"), float):
                peak["lr"] = max(peak["lr"], group["lr"])
        if self._last is not None and self._backwards != self.probe.backwards:
            self._follows[self._last] = recording
            if self._last is not recording and recording.steps > 1:
                recording.takes_turns = self._last.takes_turns = True
        self._last, self._backwards = recording, self.probe.backwards
        self._collector.follow(recording)
        self._record()

    @_tidy
    def before_forward(self, forward: Forward, call: Call) -> None:
        recorder, fit = self._recorder, forward.model.fit
        self._is_new = forward.grad and (fit is None or not fit.steps)
        self._shards.watch(forward.model.ref() or call.module)
        if recorder is None or fit is None or self._recordings.get(fit) is not self._recorded:
            return
        # A validation would fill the tape. A teacher's forward pass is a part of the step.
        if recorder.recording and not forward.training and not forward.grad:
            recorder.discard()
            self._validating = True
            self._seconds += time.monotonic() - self._began
        elif self._validating and forward.grad:
            self._validating, self._began = False, time.monotonic()
            recorder.begin_again()

    @_tidy
    def on_loss(self, loss: Loss) -> None:
        self._collector.on_loss(loss)

    @_tidy
    def on_labelled(self, batch: Batch) -> None:
        self._collector.on_labelled(batch)
        if self._last is not None and (batch.held_out or self.probe.schedule.sampled):
            self._last.standing.add(batch)

    def before_rescale(self) -> None:
        self._norm = self._gradient_norm()

    def on_clip(self, site: int, empty: bool) -> None:
        norm = self._gradient_norm()
        if self._last is not None and 0 < norm < 0.99 * self._norm:
            self._last.max_norm = norm

    def on_finish(self) -> None:
        self._close()
        error = getattr(sys, "last_value", None)
        # After Ctrl-C, the probe must still write how the run ended.
        with contextlib.suppress(KeyboardInterrupt):
            if isinstance(error, KeyboardInterrupt):
                return
            if self.probe.plan.sandbox is None:
                self._experiment()
                return
            self._release()
            with within_free_memory():
                self._experiment()

    def _release(self) -> None:
        """A throwaway execution has no more use for its training, and the experiments want room."""
        for fit, recording in self._recordings.items():
            recording.release(fit.optimizer() if fit.optimizer else None)

    def _time_for(self, recordings: set[Recording]) -> float:
        plan, least = self.probe.plan, max((r.least_seconds for r in recordings), default=0.0)
        spare = plan.budget_ends - time.time() - RESERVED_RUNS * (time.monotonic() - self._born)
        return max(plan.experiment_seconds - self._seconds, min(least, spare))

    def _before_write(self, is_written: Callable[[torch.Tensor], bool]) -> None:
        for recording in list(self._recordings.values()):
            recording.frozen.copy_before_write(is_written)

    def _guard_loans(self) -> None:
        """Adapters are merged into the frozen weights through `.data`."""

        def on_read(parameter: torch.Tensor) -> None:
            self._before_write(lambda owner: owner is parameter)

        if self._guard is None:
            self._guard = contextlib.ExitStack()
            self._guard.enter_context(replaying.parameter_data(on_read))

    def _experiment(self) -> None:
        stepped = {recording for recording in self._recordings.values() if recording.fit}
        deadline = time.monotonic() + self._time_for(stepped)
        for rank, recording in enumerate(sorted(stepped, key=lambda s: (-s.steps, -s.fit))):
            tensors = recording.parameters
            with torch.inference_mode(False), no_autocast(tensors), private_randomness(tensors):
                for result in recording.experiments(deadline, only_gradients=rank > 0):
                    self.probe.write(mapped(result, Place, self._located))
                    self.probe.recorder.flush()

    def _enrol(self, recording: Recording, fit: Fit) -> None:
        known = {id(parameter) for parameter in recording.parameters}
        states = {id(t): (t, s) for s in fit.params if (t := s.tensor()) is not None}
        try:
            wholes = {
                key: self._shards.whole(t) for key, (t, _) in states.items() if t.requires_grad
            }
            new = [(w, states[key][1]) for key, w in wholes.items() if id(w) not in known]
            if not new and not recording.parameters:
                raise Inconclusive("the optimizer holds no trainable parameter")
            recording.room = room_for_tapes([*recording.parameters, *(tensor for tensor, _ in new)])
        except Inconclusive as why:
            recording.refusals = [Inconclusive(why.reason)] * MAX_REFUSALS
            return
        for tensor, state in new:
            name = state.record.name
            recording.names.append(
                name if name and name not in recording.names else f"tensor {len(recording.names)}"
            )
            recording.parameters.append(tensor)
            recording.weights.append(self._shards.value(tensor).clone())
        optimizer = fit.optimizer() if fit.optimizer else None
        if any(whole.dtype != states[key][0].dtype for key, whole in wholes.items()):
            recording.no_sweep = "FSDP2 gathers the weights in fewer bits than it steps them in"
        elif optimizer is not None:
            weights = dict(zip(map(id, recording.parameters), recording.weights, strict=True))
            stand_ins = {key: weights[id(whole)] for key, whole in wholes.items()}
            try:
                clone = clone_optimizer(optimizer, stand_ins)
            except Exception:
                return  # It holds something that cannot be copied, which costs only the sweep.
            recording.optimizers.append(clone)
            recording.groups[id(fit)] = clone.param_groups

    def _record(self) -> None:
        recording = self._last and self._follows.get(self._last, self._last)
        allowed = RECORDING_SHARE * self.probe.plan.experiment_seconds
        if (
            recording is None
            or not recording.wants_tapes
            or (recording.tapes and self._seconds > allowed)
        ):
            return
        if not internals.is_real() or not all(p.requires_grad for p in recording.parameters):
            return
        room = recording.room - sum(
            tape.size for s in set(self._recordings.values()) for tape in s.tapes
        )
        self._recorder, self._recorded = (
            Recorder(recording.parameters, self._sampling, room, recording.frozen, self._shards),
            recording,
        )
        self._recorder.on_tape, self._began = recording.note_weights, time.monotonic()
        self._recorder.start()

    def _pause(self, *, keep: bool) -> None:
        recorder, recording = self._recorder, self._recorded
        self._recorder = self._recorded = None
        if recorder is None or recording is None:
            return
        recorder.stop()
        self._seconds += 0.0 if self._validating else time.monotonic() - self._began
        self._validating = False
        if recording.frozen.has_loans:
            self._guard_loans()
        if keep:
            try:
                recording.tapes.append(recorder.tape())
            except Inconclusive as why:
                recording.refusals.append(Inconclusive(why.reason, why.place))

    def _close(self) -> None:
        self._pause(keep=False)
        self._collector.close()
        if self._guard is not None:
            self._guard.close()
        self._shards.close()

    def _needs_weights(self) -> bool:
        return self._is_new or (self._recorder is not None and self._recorder.recording)

    def _gradient_norm(self) -> float:
        recording = self._last
        if recording is None or recording.steps > CLIPPING_STEPS:
            return 0.0
        gradients = map(self._shards.gradient, recording.parameters)
        return math.hypot(
            *internals.norms([g for g in gradients if g is not None and not g.is_sparse])
        )

    def _located(self, place: Place) -> Place:
        """Give a place its site, so that the file's text is saved with the run."""
        site = self.probe.sites.add(
            place.file, place.line, place.column, place.end_line, place.end_column
        )
        return replace(place, site=site)
