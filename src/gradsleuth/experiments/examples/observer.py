"""Keeps the first batch of the training, and the first and the worst rows of an evaluation."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.examples.describing import Context, Reader
from gradsleuth.experiments.examples.names import names_around
from gradsleuth.experiments.examples.rows import Rows, arguments_of, rows_of
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.held_out import MAX_CONFUSION_CLASSES, Sums
from gradsleuth.probe.data.scoring import CLASSES, SQUARED, Comparison, Task, comparison_of
from gradsleuth.probe.events import Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.evaluations import Evaluations
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable, summarise, tensors_in
from gradsleuth.trace.examples import Named, ShownBatch
from gradsleuth.trace.measures import TRAINED_SHARE

MAX_EXAMPLES = 8
# The calls of a model, by line and loader, for which a batch is kept.
MAX_PLACES = 16


@dataclass(eq=False)
class _Kept:
    forward: Forward
    module: int
    # Which call of that module from that line it was.
    call: int
    context: Context
    # Copies, since the model may change its input in place.
    arguments: dict[str, Tensor]
    rows: Rows
    labels: Named | None = None
    # What follows is for an evaluation.
    sums: Sums | None = None
    scored: int = 0
    # Each with its loss, and its batch's number.
    worst: list[tuple[float, int, Rows]] = field(default_factory=list)

    def label(self, batch: Batch, comparison: Comparison, source: str) -> None:
        rows, target = rows_of(self.arguments, batch, comparison), readable(comparison.target)
        if target is not None and (rows.labels is not None or self.labels is None):
            self.rows, self.labels = rows, Named(source, summarise(target))


class Examples(Observer):
    name = "examples"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        # Each loader's dataset and collate function. Holding the loader would keep its workers.
        self._sources: dict[int, tuple[Any, Any]] = {}
        self._contexts: dict[object, Context] = {}
        self._trained: dict[object, _Kept] = {}
        self._calls: Counter[object] = Counter()
        self._evaluated: dict[object, _Kept] = {}
        # The calls whose labels may be yet to come, each with its number in its evaluation.
        self._waiting: list[tuple[Batch, int, _Kept]] = []
        self._awaits_loss = False
        self._loaded: list[Tensor] = []

    def on_epoch(self, loader: Any, number: int) -> None:
        self._sources[number] = (vars(loader).get("dataset"), vars(loader).get("collate_fn"))

    def on_batch(self, batch: Any) -> None:
        self._loaded = list(tensors_in(batch, 2))

    def before_forward(self, forward: Forward, call: Call) -> None:
        loaded, self._loaded, self._awaits_loss = self._loaded, [], False
        if call.input is None or call.input.grad_fn is not None:
            return
        evaluations = self.probe.observer(Evaluations)
        sums = evaluations.sums_of(forward) if evaluations else None
        given = (call.module, call.args, call.kwargs, call.input)
        batch = Batch(forward.site, forward.step, sums is not None, *given)
        place = (forward.site, id(call.module))
        self._calls[place] += 1
        if sums is not None:
            key = (*place, sums.record.loader, _was_trained_on(sums))
            has_room = key in self._evaluated or len(self._evaluated) < MAX_PLACES
            if sums.forwards[0] is forward and has_room:
                self._keep(self._evaluated, key, batch, forward, loaded, sums)
            kept = next((k for k in self._evaluated.values() if k.sums is sums), None)
            self._waiting = [(batch, self._calls[place] - kept.call, kept)] if kept else []
        elif forward.grad and place not in self._trained and len(self._trained) < MAX_PLACES:
            self._keep(self._trained, place, batch, forward, loaded, None)
            if (kept := self._trained.get(place)) is not None:
                self._waiting.append((batch, 0, kept))
                self._awaits_loss = True

    def _keep(
        self,
        places: dict[object, _Kept],
        key: object,
        batch: Batch,
        forward: Forward,
        loaded: list[Tensor],
        sums: Sums | None,
    ) -> None:
        if not (given := arguments_of(batch)):
            return
        if key not in self._contexts:
            self._contexts[key] = self._context(batch.module, forward)
        arguments = {name: tensor.to("cpu", copy=True) for name, tensor in given.items()}
        module, rows = id(batch.module), rows_of(arguments, batch, None)
        call = self._calls[forward.site, module]
        kept = places[key] = _Kept(forward, module, call, self._contexts[key], arguments, rows)
        kept.sums = sums
        if (likely := _likely_labels(given, loaded)) is not None:
            source, labels = likely
            task = Task(SQUARED if labels.is_floating_point() else CLASSES)
            kept.label(batch, Comparison(task, labels, labels), source)

    def _context(self, module: torch.nn.Module, forward: Forward) -> Context:
        number = forward.loader.record.id if forward.loader else 0
        dataset, collate = self._sources.get(number, (None, None))
        layers = list(module.modules())
        configs = (vars(layer).get("config") for layer in layers)
        return Context(
            names_around(dataset, collate, module, self.probe.sites),
            [
                (e.num_embeddings, e.padding_idx)
                for e in layers
                if isinstance(e, torch.nn.Embedding)
            ],
            any(isinstance(layer, torch.nn.TransformerDecoder) for layer in layers)
            or any(getattr(c, "__dict__", {}).get("is_encoder_decoder") is True for c in configs),
        )

    def on_loss(self, loss: Loss) -> None:
        """Of a step with several losses, no batch is told of."""
        if self._awaits_loss and self._waiting and not loss.target.requires_grad:
            self._awaits_loss, (batch, _, kept) = False, self._waiting[-1]
            found = comparison_of(loss.name, loss.prediction, loss.target, loss.options)
            kept.label(batch, found, "as the first of its losses got them")

    def on_labelled(self, batch: Batch) -> None:
        for own, number, kept in self._waiting:
            if own.args is not batch.args or own.kwargs is not batch.kwargs or not batch.comparison:
                continue
            if number:
                _rank(kept, rows_of(arguments_of(batch), batch, batch.comparison), number)
            else:
                kept.label(batch, batch.comparison, "")
                _rank(kept, kept.rows, number)

    def after_step(self, step: Step) -> None:
        self._waiting = []

    def on_finish(self) -> None:
        evaluations = (k for k in self._evaluated.values() if k.sums and _is_evaluation(k.sums))
        held_out = max(evaluations, key=_worth, default=None)

        def worth(place: object) -> tuple[int, ...]:
            kept = self._trained[place]
            is_scored = held_out is not None and held_out.module == kept.module
            return kept.forward.used, is_scored, self._calls[place], kept.rows.data.numel()

        training = self._trained.get(max(self._trained, key=worth, default=None))
        for kept in filter(None, (training, held_out)):
            self.probe.write(_record(kept, (training or kept).context))


def _likely_labels(given: dict[str, Tensor], loaded: list[Tensor]) -> tuple[str, Tensor] | None:
    """For a loss that is written by hand, or fused into the model."""
    (_, main), *others = given.items()
    if others or len(loaded) != 2 or (first := readable(loaded[0])) is None:
        return next(((name, tensor) for name, tensor in others if "label" in name), None)
    # A framework may have read the next batch already.
    is_its_own = torch.equal(first.flatten().to(main), main.flatten())
    return ("the second of the loader's pair", loaded[1]) if is_its_own else None


def _was_trained_on(sums: Sums) -> bool:
    return sums.trained_rows >= TRAINED_SHARE * sums.rows > 0


def _is_evaluation(sums: Sums) -> bool:
    """A teacher's passes, and a frozen backbone's, are part of the training."""
    return sums.use != "trained on" and not any(forward.used for forward in sums.forwards)


def _worth(kept: _Kept) -> tuple[int, ...]:
    assert kept.sums is not None
    is_scored = kept.sums.use == "scored" or kept.sums.labelled or kept.scored > 0
    return is_scored, not _was_trained_on(kept.sums), kept.forward.step, kept.scored


def _rank(kept: _Kept, rows: Rows, batch: int) -> None:
    if (losses := rows.row_losses()) is None:
        return
    losses = losses.nan_to_num(math.inf, math.inf, -math.inf)
    kept.scored += int((losses > -math.inf).sum())
    worst = losses.topk(min(MAX_EXAMPLES, len(losses)))
    floor = kept.worst[-1][0] if len(kept.worst) == MAX_EXAMPLES else -math.inf
    for loss, at in zip(worst.values.tolist(), worst.indices.tolist(), strict=True):
        if loss > floor:
            kept.worst.append((loss, batch, rows.take(slice(at, at + 1))))
    kept.worst = sorted(kept.worst, key=lambda one: -one[0])[:MAX_EXAMPLES]


def _record(kept: _Kept, trained: Context) -> ShownBatch:
    rows, sums, forward = kept.rows, kept.sums, kept.forward
    reader = Reader(next(iter(kept.arguments)), rows, kept.context, trained)
    classes, count = reader.classes(kept.context), len(rows.data)
    confusion = sums.confusion if sums else None
    return ShownBatch(
        held_out=sums is not None,
        site=forward.site,
        step=forward.step,
        form=reader.form,
        rows=count,
        arguments=tuple(Named(name, summarise(t)) for name, t in kept.arguments.items()),
        labels=kept.labels,
        columns=reader.columns(),
        examples=tuple(reader.example(rows, at, 0) for at in range(min(count, MAX_EXAMPLES))),
        supervision=reader.supervision,
        vocabulary=reader.words.source if reader.form == "text" else "",
        class_source=classes.source,
        classes=tuple(map(classes.of, range(min(classes.size, MAX_CONFUSION_CLASSES)))),
        scored=kept.scored,
        worst=tuple(reader.example(row, 0, batch) for _, batch, row in kept.worst),
        confusion=() if confusion is None else tuple(map(tuple, confusion.T.tolist())),
        trained_on=sums is not None and _was_trained_on(sums),
    )
