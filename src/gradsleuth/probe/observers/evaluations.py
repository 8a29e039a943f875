"""Forward passes that no backward uses: what they were given, and what became of their output."""

import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.batches import Batch, derives_from, outputs_of
from gradsleuth.probe.data.held_out import Scoring, Sums, best_of_top
from gradsleuth.probe.data.look_ahead import comparison_after
from gradsleuth.probe.data.rows import row_hashes, whole_rows
from gradsleuth.probe.events import Backward, Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.inputs import Feed, Feeds
from gradsleuth.probe.observers.losses import Losses
from gradsleuth.probe.observers.parameters import Parameters
from gradsleuth.probe.ops.comparisons import guess_and_truth
from gradsleuth.probe.ops.graph import EXITS, Op
from gradsleuth.probe.packages import USER
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.sleep import GROWTH
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import merged, readable, summarise, tensors_in
from gradsleuth.trace.measures import TRAINED_SHARE, Evaluation

# Of a long evaluation, the first batches are measured and then every eighth, up to a limit.
DENSE_BATCHES = 32
MAX_BATCHES = 64
AUDITED_BATCHES = 4096
MAX_OPEN = 32
# A first batch's output is kept for a metric that comes after the last, if it is this small.
KEPT_ELEMENTS = 1 << 18
_ORDERINGS = ("gt", "ge", "lt", "le")
_READS = EXITS | {"argmax", "max", "topk", "round", "cat", "softmax", "cpu", *_ORDERINGS}
_SAMPLING = ("multinomial", "bernoulli")


@dataclass(slots=True, eq=False)
class _Open:
    """The passes from one line and one loader since the last step."""

    measured: bool
    batches: int = 0
    # Its loader is read one batch ahead, as by Accelerate, and so ends before the last pass.
    ahead: bool = False
    # Apart for rows that were trained on and rows that were not, where no loader tells them apart.
    parts: dict[bool, Sums] = field(default_factory=dict)


class Evaluations(Observer):
    name = "evaluations"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._training_sites: set[int] = set()
        # Lines that call a module on another's output, as a decoder on an encoder's.
        self._chained_sites: set[int] = set()
        self._next_step: dict[int, float] = {}
        self._last_step: dict[int, int] = {}
        self._open: dict[tuple[int, object], _Open] = {}
        self._sums: dict[Forward, Sums] = {}
        self._scoring: Scoring | None = None
        self._firsts: list[Scoring] = []
        # The evaluation under way, measured in this batch or not.
        self._current: Sums | None = None
        self._loaded: list[torch.Tensor] = []
        # The generator's state before the first forward pass of an evaluation.
        self._generator: torch.Tensor | None = None
        # Lines that take an output out of torch, and after which no labels could be had.
        self._dead_ends: dict[int, bool] = {}

    def sums_of(self, forward: Forward) -> Sums | None:
        """The evaluation under way that a forward pass is a measured batch of."""
        return self._sums.get(forward)

    def on_batch(self, batch: Any) -> None:
        # Holding a training batch would keep it in memory for longer than the script does.
        loader = self.probe.local.loader
        kept = not torch.is_grad_enabled() or (loader is not None and not loader.trains)
        self._loaded = list(tensors_in(batch, 2)) if kept else []

    def before_forward(self, forward: Forward, call: Call) -> None:
        loaded, self._loaded = self._loaded, []
        if forward.grad and (forward.site in self._training_sites or not self.probe.backwards):
            if self._scoring is not None:
                self._note_chain(forward, call)
                self._end_batch()
            self._current = None
        elif not self._note_chain(forward, call) and forward.site not in self._chained_sites:
            self._end_batch()
            self._begin_batch(forward, call, loaded)

    def _note_chain(self, forward: Forward, call: Call) -> bool:
        scoring = self._scoring
        if scoring is None or call.input is None:
            return False
        made = self.probe.flow.made(call.input)
        if made is None or self._sums.get(made.source) is not scoring.sums:  # type: ignore[arg-type]
            return False
        if forward.site == scoring.batch.site:
            scoring.sums.meet("sampled")
            return False
        self._chained_sites.add(forward.site)
        scoring.sums.forwards.append(forward)
        self._sums[forward], scoring.chained = scoring.sums, True
        data, feed = readable(call.input), self._feed_of(forward, call)
        if not scoring.trained and feed is not None and data is not None and data.dim():
            self._compare_inputs(scoring, feed, data, _identities(data, call))
        return True

    def _is_due(self, forward: Forward, call: Call) -> bool:
        probe = self.probe
        due = probe.step >= self._next_step.get(forward.site, 0) and not forward.model.muted
        often = probe.step - self._last_step.get(forward.site, -2) < 2
        self._last_step[forward.site] = probe.step
        # A teacher or a rollout runs in every step, and must not make each wait for a device.
        if often or probe.sleep.is_usual(forward.mark):
            readable_now = (
                probe.schedule.sampled if call.input is None else probe.can_read(call.input)
            )
            return due and readable_now
        return due

    def _begin_batch(self, forward: Forward, call: Call, loaded: list[torch.Tensor]) -> None:
        key, self._current = self._key_of(forward), None
        if (entry := self._open.get(key)) is None:
            if len(self._open) >= MAX_OPEN:
                return
            entry = self._open[key] = _Open(self._is_due(forward, call))
        entry.batches += 1
        entry.ahead = forward.loader is not None and forward.batch == entry.batches
        data = readable(call.input)
        # A graph may come as an object of the script's own, whose rows are not known.
        if not entry.measured or (call.input is not None and (data is None or data.dim() == 0)):
            return
        late = entry.batches - DENSE_BATCHES
        thins = late > 0 and not (self.probe.plan.audited and late < AUDITED_BATCHES)
        if thins and (late % 8 or late // 8 > MAX_BATCHES - DENSE_BATCHES):
            self._current = next(iter(entry.parts.values())) if len(entry.parts) == 1 else None
            return
        hashes = [] if data is None else _identities(data, call)
        feed = None if data is None else self._feed_of(forward, call)
        trained = sum(feed.trained_on(hashes)) if feed else 0
        part = key[1] is None and trained >= TRAINED_SHARE * len(hashes) > 0
        if (sums := entry.parts.get(part)) is None:
            sums = entry.parts[part] = Sums(self._describe(forward, hashes[0] if hashes else 0))
        sums.add_batch(forward, hashes)
        self._sums[forward] = self._current = sums
        batch = Batch(forward.site, forward.step, True, call.module, call.args, call.kwargs, data)
        losses = self.probe.observer(Losses)
        terms = list(losses.terms.values()) if losses else []
        self._scoring, self._generator = Scoring(batch, sums, 0, terms, []), None
        self.probe.evaluating = True
        if data is None:
            return
        self._scoring.rows, self._scoring.companions = len(data), _companions(data, loaded)
        self._generator = _generator_state(data) if sums.measured_batches == 1 else None
        if feed is not None:
            self._compare_inputs(self._scoring, feed, data, hashes)

    def _key_of(self, forward: Forward) -> tuple[int, object]:
        waiting = (k for k, entry in self._open.items() if k[0] == forward.site and entry.ahead)
        own = (forward.site, forward.loader)
        return own if forward.loader else next(waiting, own)

    def _feed_of(self, forward: Forward, call: Call) -> Feed | None:
        feeds = self.probe.observer(Feeds)
        return (feeds.feed_of(call.module) or feeds.of_original(forward, call)) if feeds else None

    def _describe(self, forward: Forward, first_input: int) -> Evaluation:
        parameters, fit = self.probe.observer(Parameters), forward.model.fit
        if parameters is not None:
            parameters.check_statistics(forward.model)
        return Evaluation(
            model=forward.model.id,
            site=forward.site,
            step=self.probe.step,
            fit=fit.id if fit and not fit.pace.muted else 0,
            fit_step=fit.steps if fit else 0,
            loader=forward.loader.record.id if forward.loader else 0,
            training=forward.training,
            first_input=first_input,
            unlike=parameters.unlike(forward.model) if parameters else 0,
        )

    def _compare_inputs(
        self, scoring: Scoring, feed: Feed, data: torch.Tensor, hashes: list[int]
    ) -> None:
        """Set the input against what the same module was given in training."""
        sums, scoring.trained = scoring.sums, feed.trained_on(hashes)
        sums.rows += len(hashes)
        sums.trained_rows += sum(scoring.trained)
        sums.inputs = merged(sums.inputs, sums.measured_batches - 1, summarise(data))
        sums.record = replace(sums.record, training_inputs=feed.summary)

    def after_forward(self, forward: Forward, call: Call) -> None:
        if (scoring := self._scoring) is None or forward not in self._sums:
            return
        if self._generator is not None and call.input is not None:
            drew = not torch.equal(self._generator, _generator_state(call.input))
            scoring.sums.record = replace(scoring.sums.record, random=drew)
        scoring.batch.outputs = outputs_of(call.output)
        self.probe.flow.mark_output(forward, call.input, call.output)
        scoring.rows = scoring.rows or forward.rows
        self.probe.flow.tail()

    def on_op(self, op: Op) -> None:
        source = op.made.source
        if source is None or (sums := self._sums.get(source)) is None or self.probe.local.forward:
            return
        scoring = self._scoring if self._scoring and self._scoring.sums is sums else None
        if op.made.grad and not source.grad:
            sums.meet("trained on")
        elif op.name in _SAMPLING:
            sums.meet("sampled")
        elif op.name in ("eq", "ne", "sub", *_ORDERINGS) and len(op.inputs) == 2:
            self._compared(sums, scoring, op)
        elif op.name in _READS:
            sums.meet("read")
            if op.name in ("numpy", "tolist") and scoring and not scoring.done:
                self._left_torch(scoring, op)

    def _compared(self, sums: Sums, scoring: Scoring | None, op: Op) -> None:
        if op.name in _ORDERINGS:
            sums.meet("read")
        if (found := guess_and_truth(op, self.probe.flow)) is None:
            return
        guess, truth, origin = found
        if op.name in ("eq", "ne"):
            guess, truth = best_of_top(guess, truth, scoring.rows if scoring else 0)
        if guess.numel() != truth.numel():
            return
        if op.name in _ORDERINGS:
            drawn = any(parent.name.startswith("rand") for parent in op.made.parents)
            sums.labelled |= guess.shape == truth.shape and guess.numel() > 1 and not drawn
            return
        sums.meet("scored")
        if scoring is not None and scoring.narrow(origin.rows):
            (scoring.subtracted if op.name == "sub" else scoring.matched)(guess, truth)

    def _left_torch(self, scoring: Scoring, op: Op) -> None:
        if (labelled := self._dead_ends.get(op.made.site)) is not None:
            scoring.sums.labelled |= labelled
            return
        sites = self.probe.sites
        frames = (f for f in frames_from(sys._getframe()) if sites.package(f.f_code) is USER)
        found = comparison_after(frames, op.inputs[0])
        if found is None or found.guess is None or found.truth is None:
            self._dead_ends[op.made.site] = found is not None
            scoring.sums.labelled |= found is not None
        elif scoring.narrow(op.made.rows):
            scoring.met(found.guess, found.truth)

    def on_metric(self, guess: torch.Tensor, truth: torch.Tensor) -> None:
        made = self.probe.flow.made(guess)
        for scoring in filter(None, [self._scoring, *self._firsts[::-1]]):
            followed = made is not None and self._sums.get(made.source) is scoring.sums  # type: ignore[arg-type]
            if made is not None and followed and scoring is self._scoring:
                if scoring.narrow(made.rows):
                    scoring.met(guess, truth)
            elif not any(derives_from(o, guess[: scoring.rows]) for o in scoring.batch.outputs):
                continue
            elif len(guess) == scoring.rows:
                scoring.met(guess, truth)
            else:
                scoring.sums.add_decisions(guess, truth, scoring.classes)
            return

    def on_loss(self, loss: Loss) -> None:
        sums, scoring = self._current, self._scoring
        if sums is None:
            return
        if loss.prediction.requires_grad and not sums.forwards[-1].grad:
            sums.meet("trained on")
            return
        sums.meet("scored")
        made = self.probe.flow.made(loss.prediction)
        if scoring is not None and not scoring.narrow(made.rows if made else None):
            return
        if not sums.record.loss_site:
            sums.record = replace(sums.record, loss_site=loss.site)
        if loss.site == sums.record.loss_site:
            sums.add_script_loss(loss, self.probe.number(loss.result))
            if scoring is not None:
                scoring.given_to(loss)

    def _end_batch(self) -> None:
        scoring, self._scoring = self._scoring, None
        if scoring is None:
            return
        scoring.finish()
        batch = scoring.batch
        if batch.comparison is not None and not scoring.chained:
            self.probe.emit("on_labelled", batch)
        small = sum(output.numel() for output in batch.outputs) <= KEPT_ELEMENTS
        if scoring.sums.measured_batches == 1 and small and not scoring.done:
            batch.args, batch.kwargs, batch.input, scoring.companions = (), {}, None, []
            self._firsts.append(scoring)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._end_batch()
        self._current, self._loaded = None, []

    def after_backward(self, backward: Backward) -> None:
        if self._open or backward.deep:
            self._training_sites.update(forward.site for forward in backward.forwards)
            for loader in filter(None, (forward.loader for forward in backward.forwards)):
                loader.trains = True
            self._close()

    def after_step(self, step: Step) -> None:
        if self._open:
            self._close()

    def on_finish(self) -> None:
        self._close()

    def _close(self) -> None:
        self._end_batch()
        for (site, _), entry in self._open.items():
            for sums in entry.parts.values():
                if sums.forwards[0].used:
                    self._training_sites.add(site)
                else:
                    self.probe.write(sums.finish(entry.batches))
            validates = any(sums.use == "scored" or sums.count for sums in entry.parts.values())
            if entry.measured and not (validates and self.probe.plan.audited):
                self._next_step[site] = GROWTH * self.probe.step
        self._open, self._sums, self._current, self._firsts = {}, {}, None, []
        self.probe.evaluating = False


def _identities(data: torch.Tensor, call: Call) -> list[int]:
    return row_hashes(whole_rows(data, call.args, call.kwargs)).tolist()


def _companions(data: torch.Tensor, loaded: list[torch.Tensor]) -> list[torch.Tensor]:
    """The other tensors of the loader's batch, if the input is one of them."""
    alike = [tensor for tensor in loaded if tensor.numel() == data.numel()]
    given = min(alike, key=lambda tensor: tensor.data_ptr() != data.data_ptr(), default=None)
    return [] if given is None else [t for t in loaded if t.dim() and t is not given]


def _generator_state(data: torch.Tensor) -> torch.Tensor:
    return torch.cuda.get_rng_state(data.device) if data.is_cuda else torch.get_rng_state()
