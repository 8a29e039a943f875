"""Forward passes that no backward uses: what they were given, and what became of their output."""

from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.held_out import Sums
from gradsleuth.probe.data.scoring import CLASSES, Baseline, Measured, measure, task_of
from gradsleuth.probe.events import Backward, Call, Forward, Loss, Observer, Op, Step
from gradsleuth.probe.observers.inputs import Feeds, row_hashes
from gradsleuth.probe.observers.losses import Losses, Term
from gradsleuth.probe.observers.parameters import Parameters
from gradsleuth.probe.ops.graph import EXITS
from gradsleuth.probe.sleep import GROWTH
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import host, merged, readable, summarise, tensors_in
from gradsleuth.trace.measures import Evaluation

# Of a long evaluation, the first batches are measured and then every eighth, up to a limit.
DENSE_BATCHES = 32
MAX_BATCHES = 64
MAX_OPEN = 32
MAX_SCRIPT_LOSSES = 4096
# With this share of a batch's rows trained on, the script is scoring its training set.
TRAINED_SHARE = 0.98
_READS = EXITS | {"argmax", "max", "topk", "round", "gt", "ge", "lt", "le", "cat", "softmax", "cpu"}
_SAMPLING = ("multinomial", "bernoulli")


@dataclass(slots=True, eq=False)
class _Open:
    """The passes from one line and one loader since the last step."""

    measured: bool
    batches: int = 0
    # Apart for rows that were trained on and rows that were not, where no loader tells them apart.
    parts: dict[bool, Sums] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Batch:
    sums: Sums
    head: Forward
    rows: int
    # The generator's state before the first forward pass of an evaluation.
    generator: torch.Tensor | None = None
    fed: bool = False
    outputs: list[torch.Tensor] = field(default_factory=list)
    # The other tensors of the loader's batch, among which the labels may be.
    companions: list[torch.Tensor] = field(default_factory=list)
    has_loss: bool = False
    has_errors: bool = False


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
        self._batch: _Batch | None = None
        # The evaluation under way, measured in this batch or not.
        self._current: Sums | None = None
        self._loaded: list[torch.Tensor] = []

    def on_batch(self, batch: Any) -> None:
        # Holding a training batch would keep it in memory for longer than the script does.
        loader = self.probe.local.loader
        kept = not torch.is_grad_enabled() or (loader is not None and not loader.trains)
        self._loaded = list(tensors_in(batch, 2)) if kept else []

    def before_forward(self, forward: Forward, call: Call) -> None:
        loaded, self._loaded = self._loaded, []
        if forward.grad and (forward.site in self._training_sites or not self.probe.backwards):
            if self._batch is not None:
                self._note_chain(forward, call)
                self._end_batch()
            self._current = None
        elif not self._note_chain(forward, call) and forward.site not in self._chained_sites:
            self._end_batch()
            self._begin_batch(forward, call, loaded)

    def _note_chain(self, forward: Forward, call: Call) -> bool:
        batch = self._batch
        if batch is None or call.input is None:
            return False
        made = self.probe.flow.made(call.input)
        if made is None or self._sums.get(made.source) is not batch.sums:  # type: ignore[arg-type]
            return False
        if forward.site == batch.head.site:
            batch.sums.meet("sampled")
            return False
        self._chained_sites.add(forward.site)
        batch.sums.forwards.append(forward)
        self._sums[forward] = batch.sums
        self._compare_inputs(batch, call)
        return True

    def _begin_batch(self, forward: Forward, call: Call, loaded: list[torch.Tensor]) -> None:
        probe, key = self.probe, (forward.site, forward.loader)
        self._current = None
        if (entry := self._open.get(key)) is None:
            if len(self._open) >= MAX_OPEN:
                return
            due = probe.step >= self._next_step.get(forward.site, 0) and not forward.model.muted
            # A teacher or a rollout runs in every step, and must not make each wait for a device.
            often = probe.step - self._last_step.get(forward.site, -2) < 2
            if (often or probe.sleep.is_usual(forward.mark)) and call.input is not None:
                due = due and probe.can_read(call.input)
            self._last_step[forward.site] = probe.step
            entry = self._open[key] = _Open(measured=due)
        entry.batches += 1
        data = readable(call.input) if entry.measured else None
        if data is None or data.dim() == 0:
            return
        late = entry.batches - DENSE_BATCHES
        if late > 0 and (late % 8 or late // 8 > MAX_BATCHES - DENSE_BATCHES):
            self._current = next(iter(entry.parts.values())) if len(entry.parts) == 1 else None
            return
        hashes = row_hashes(data).tolist()
        feeds = probe.observer(Feeds)
        feed = feeds and feeds.feed_of(call.module)
        trained = sum(row in feed.hashes for row in hashes) if feed else 0
        part = forward.loader is None and trained >= TRAINED_SHARE * len(hashes)
        if (sums := entry.parts.get(part)) is None:
            sums = entry.parts[part] = Sums(self._describe(forward, hashes[0]))
        sums.measured_batches += 1
        sums.repeats += (whole := hash(tuple(hashes))) in sums.first_rows
        sums.first_rows.add(whole)
        sums.forwards.append(forward)
        self._sums[forward] = self._current = sums
        batch = self._batch = _Batch(sums, forward, len(data))
        if sums.measured_batches == 1:
            batch.generator = _generator_state(data)
        if any(tensor.numel() == data.numel() for tensor in loaded):
            batch.companions = [t for t in loaded if t.dim() and t.numel() != data.numel()]
        self._compare_inputs(batch, call, hashes)

    def _describe(self, forward: Forward, first_input: int) -> Evaluation:
        census, fit = self.probe.observer(Parameters), forward.model.fit
        if census is not None:
            census.check_statistics(forward.model)
        return Evaluation(
            model=forward.model.id,
            site=forward.site,
            step=self.probe.step,
            fit=fit.id if fit and not fit.pace.muted else 0,
            fit_step=fit.steps if fit else 0,
            loader=forward.loader.record.id if forward.loader else 0,
            training=forward.training,
            first_input=first_input,
            unlike=census.unlike(forward.model) if census else 0,
        )

    def _compare_inputs(self, batch: _Batch, call: Call, hashes: list[int] | None = None) -> None:
        """Set the input against what the same module was given in training."""
        feeds, data, sums = self.probe.observer(Feeds), readable(call.input), batch.sums
        feed = feeds and feeds.feed_of(call.module)
        if batch.fed or not feed or data is None or data.dim() == 0:
            return
        batch.fed = True
        feed.read()
        hashes = hashes or row_hashes(data).tolist()
        sums.rows += len(hashes)
        sums.trained_rows += sum(row in feed.hashes for row in hashes)
        sums.inputs = merged(sums.inputs, sums.measured_batches - 1, summarise(data))
        sums.record = replace(sums.record, training_inputs=feed.summary)

    def after_forward(self, forward: Forward, call: Call) -> None:
        if self._batch is not None and forward in self._sums:
            before, sums = self._batch.generator, self._batch.sums
            if before is not None and call.input is not None:
                drew = not torch.equal(before, _generator_state(call.input))
                sums.record = replace(sums.record, random=drew)
            found = (readable(tensor) for tensor in tensors_in(call.output, 1))
            self._batch.outputs = [tensor for tensor in found if tensor is not None][:2]
            self.probe.flow.mark_output(forward, call.input, call.output)
            self.probe.flow.tail()

    def on_op(self, op: Op) -> None:
        source = op.made.source
        if source is None or (sums := self._sums.get(source)) is None or self.probe.local.forward:
            return
        if op.made.grad and not source.grad:
            sums.meet("trained on")
        elif op.name in _SAMPLING:
            sums.meet("sampled")
        elif op.name in ("eq", "ne", "sub") and len(op.inputs) == 2:
            self._compared(sums, op)
        elif op.name in _READS:
            sums.meet("read")

    def _compared(self, sums: Sums, op: Op) -> None:
        ours = [
            (m := self.probe.flow.made(t)) is not None and m.source is not None for t in op.inputs
        ]
        guess, truth = (readable(t) for t in (op.inputs if ours[0] else op.inputs[::-1]))
        if all(ours) or guess is None or truth is None or guess.numel() != truth.numel():
            return
        sums.meet("scored")
        if (batch := self._batch) is None or batch.sums is not sums:
            return
        if (
            op.name != "sub"
            and not batch.has_errors
            and guess.squeeze().shape == truth.squeeze().shape
        ):
            if guess.dim() == 2 and len(guess) != batch.rows == guess.shape[1]:
                guess, truth = guess[0], truth[0]  # The best of the top k.
            batch.has_errors = True
            sums.add_errors(self._agreement(guess.reshape(-1).cpu(), truth.reshape(-1).cpu()))
        # A sampler's `x - rate * model(x)` is no comparison, and a rescaled output is another one.
        if op.name != "sub" or any(_same_values(guess, output) for output in batch.outputs):
            self._score_output(batch, [truth])

    def _agreement(self, guess: torch.Tensor, truth: torch.Tensor) -> Measured:
        guess, truth = guess.long(), truth.long()
        if not (counted := truth >= 0).all():
            guess, truth = guess[counted], truth[counted]
        error = (guess != truth).sum().item() / max(len(truth), 1)
        measured = Measured(len(truth), 0.0, 0.0, error)
        widths = [max(term.width, 2) for term in self._terms() if term.task.kind != "squared"]
        both = torch.cat([guess, truth])
        if widths and len(both) and both.min() >= 0 and both.max() < widths[0]:
            measured.classes, measured.predicted, measured.labels = widths[0], guess, truth
        return measured

    def _terms(self) -> list[Term]:
        losses = self.probe.observer(Losses)
        return list(losses.terms.values()) if losses else []

    def on_loss(self, loss: Loss) -> None:
        sums, batch = self._current, self._batch
        if sums is None:
            return
        if loss.prediction.requires_grad and not sums.forwards[-1].grad:
            sums.meet("trained on")
            return
        sums.meet("scored")
        if not sums.record.loss_site:
            sums.record = replace(sums.record, loss_site=loss.site)
        if loss.site != sums.record.loss_site:
            return
        value = self.probe.number(loss.result)
        if value is not None and len(sums.script_losses) < MAX_SCRIPT_LOSSES:
            rows = len(loss.prediction) if loss.prediction.dim() else 1
            summed = loss.options.get("reduction") == "sum"
            sums.script_losses.append((value / rows if summed else value, rows))
        if batch is not None and not batch.has_loss:
            task = task_of(loss.name, loss.options)
            alike = (term.baseline for term in self._terms() if term.task.kind == task.kind)
            found = measure(
                task, loss.prediction, loss.target, next(alike, Baseline()), learn=False
            )
            _add(batch, found)

    def _score_output(self, batch: _Batch, labels: list[torch.Tensor]) -> None:
        """Apply the training loss to the output, for a script that computes only an accuracy."""
        for term in self._terms() if not batch.has_loss else ():
            for output in batch.outputs:
                if not term.on_output or output.dim() == 0 or output[0].numel() != term.width:
                    continue
                for truth in labels:
                    if term.task.kind == CLASSES and truth.dtype is not torch.int64:
                        continue
                    if found := measure(term.task, output, truth, term.baseline, learn=False):
                        _add(batch, found)
                        return

    def _end_batch(self) -> None:
        batch, self._batch = self._batch, None
        if batch is not None and len(batch.companions) == 1 and batch.sums.fate != "trained on":
            self._score_output(batch, batch.companions)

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
            if entry.measured:
                self._next_step[site] = GROWTH * self.probe.step
        self._open, self._sums, self._current = {}, {}, None


def _generator_state(data: torch.Tensor) -> torch.Tensor:
    return torch.cuda.get_rng_state(data.device) if data.is_cuda else torch.get_rng_state()


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.numel() == second.numel() and torch.equal(
        *(host(t).flatten() for t in (first, second))
    )


def _add(batch: _Batch, measured: Measured | None) -> None:
    if measured is not None:
        batch.has_loss = True
        batch.sums.add_loss(measured)
        if not batch.has_errors:
            batch.has_errors = True
            batch.sums.add_errors(measured)
