"""Records which rows each line scored last, their labels, and whether they had been trained on."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gradsleuth.experiments.audit.copies import Sample, narrowed
from gradsleuth.experiments.audit.fingerprints import digest_of
from gradsleuth.experiments.values.rescoring import Pair, pair_of, rescored
from gradsleuth.experiments.values.tracer import Tracer
from gradsleuth.probe.data.batches import Batch, outputs_of, picked
from gradsleuth.probe.data.rows import MAX_ROWS, row_hashes, whole_rows
from gradsleuth.probe.data.scoring import CLASSES, Comparison
from gradsleuth.probe.events import Backward, Call, Forward
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.audit import Labels, Scored

MAX_LINES, MAX_IDS, MAX_PASSES = 32, 64, 8192
MAX_TRAINED_ROWS = 2_000_000
# Of one evaluation's outputs, so many numbers are kept.
MAX_ELEMENTS = 1 << 23
# So many batches of an evaluation are searched for copies among the training's rows.
NEAR_BATCHES = 64
# The frequencies of the waves on which labels are projected. No two are in a simple ratio.
_WAVES = (0.37, 1.13, 1.91, 2.71)

# The line of a call, and its loader.
Line = tuple[int, object]


class _Pass(NamedTuple):
    forward: Forward
    hashes: torch.Tensor
    narrow: torch.Tensor | None
    output: int


@dataclass(slots=True)
class _Evaluation:
    passes: list[_Pass] = field(default_factory=list)
    # Of the batches that met labels.
    rows: list[torch.Tensor] = field(default_factory=list)
    answers: list[torch.Tensor] = field(default_factory=list)
    labels: list[NDArray[Any]] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    elements: int = 0
    kind: str = ""
    trained: tuple[int, int] = (0, 0)
    restored: bool = False

    @property
    def hashes(self) -> torch.Tensor:
        return torch.cat(self.rows or [one.hashes for one in self.passes])[:MAX_ROWS]

    @property
    def outputs(self) -> int:
        return sum(one.output for one in self.passes) % 2**32


class HeldOutRows(Observer):
    name = "held-out rows"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._passes: list[_Pass] = []
        self._open: dict[Line, _Evaluation] = defaultdict(_Evaluation)
        self._last: dict[Line, _Evaluation] = {}
        self._loaders: dict[int, object] = {}
        # By model, and for all of them under None.
        self._trained: dict[object, set[int]] = defaultdict(set)
        # Models that are given all the rows at once, and learn from some of them.
        self._partial: set[object] = set()
        self._sample = Sample()
        # For the rows of an evaluation, each of their outputs so far.
        self._outputs: dict[int, list[int]] = defaultdict(list)
        self._ids: dict[tuple[Line, str], list[int]] = defaultdict(list)

    def sleep_until(self) -> float:
        return 0

    def after_forward(self, forward: Forward, call: Call) -> None:
        self._loaders[forward.site] = forward.loader
        data = readable(call.input)
        if data is None or not data.dim() or len(self._passes) >= MAX_PASSES:
            return
        outputs = outputs_of(call.output)
        is_scoring = not (forward.grad and forward.training)
        digest = sum(map(digest_of, outputs)) if is_scoring else 0
        hashes = _hashes(data, call.args, call.kwargs)
        self._passes.append(_Pass(forward, hashes, narrowed(data), digest))
        line = (forward.site, forward.loader)
        self._note(line, "input", call.input)
        self._note(line, "output", call.output if torch.is_tensor(call.output) else None)
        for output in outputs:
            self._note(line, "output", output)

    def _note(self, line: Line, role: str, tensor: torch.Tensor | None) -> None:
        ids, tracer = self._ids[line, role], self.probe.observer(Tracer)
        if tracer is None or tensor is None or len(ids) >= MAX_IDS:
            return
        if (value := tracer.id_of(tensor)) and value not in ids:
            ids.append(value)

    def on_labelled(self, batch: Batch) -> None:
        comparison, data = batch.comparison, batch.input
        if not batch.held_out or comparison is None or data is None:
            return
        if (target := readable(comparison.target)) is None or not target.dim():
            return
        line = (batch.site, self._loaders.get(batch.site))
        self._note(line, "labels", comparison.target)
        chosen = batch.reading.rows if batch.reading else None
        rows = picked(_hashes(data, batch.args, batch.kwargs), chosen)
        if comparison.task.kind == CLASSES and target.is_floating_point() and target.dim() > 1:
            target = target.argmax(1)
        by_row = target.reshape(len(rows) if target.numel() % len(rows) == 0 else 1, -1)
        evaluation = self._open[line]
        evaluation.rows.append(rows)
        evaluation.answers.append(rows + row_hashes(by_row.float()).cpu())
        evaluation.labels.append(_counted(comparison, target))
        evaluation.elements += comparison.prediction.numel()
        if evaluation.elements <= MAX_ELEMENTS and (pair := pair_of(comparison)) is not None:
            evaluation.kind = comparison.task.kind
            evaluation.pairs.append(pair)

    def after_backward(self, backward: Backward) -> None:
        used = [one for one in self._passes if one.forward.used]
        self._close()
        for forward, hashes, narrow, _ in used:
            if forward.scored_rows is not None and len(hashes) == forward.rows:
                self._partial.add(forward.model)
                hashes = hashes[forward.scored_rows]
            elif forward.model in self._partial:
                continue
            elif narrow is not None:
                self._sample.add(narrow)
            for owner in (forward.model, None):
                if len(self._trained[owner]) < MAX_TRAINED_ROWS:
                    self._trained[owner].update(hashes.tolist())

    def _close(self) -> None:
        passes = [one for one in self._passes if not one.forward.used]
        # With two losses, the second may yet use a pass that the first did not.
        waiting = [p for p in passes if p.forward.grad and p.forward.training and not self._open]
        self._passes = [one for one in waiting if one.forward.step == self.probe.step]
        for one in passes:
            if not any(one is other for other in self._passes):
                self._open[one.forward.site, one.forward.loader].passes.append(one)
        for line, evaluation in self._open.items():
            if evaluation.passes and (line in self._last or len(self._last) < MAX_LINES):
                self._settle(evaluation)
                self._last[line] = evaluation
        self._open.clear()

    def _settle(self, evaluation: _Evaluation) -> None:
        rows, everyone = evaluation.hashes.tolist(), self._trained[None]
        own = self._trained.get(evaluation.passes[0].forward.model, everyone)
        evaluation.trained = (sum(row in own for row in rows), sum(row in everyone for row in rows))
        if evaluation.outputs and len(self._outputs) < MAX_PASSES:
            earlier = self._outputs[sum(rows)]
            evaluation.restored = (
                evaluation.outputs in earlier and earlier[-1] != evaluation.outputs
            )
            earlier.append(evaluation.outputs)

    def on_finish(self) -> None:
        self._close()
        lines = sorted(self._last, key=lambda line: self._last[line].passes[0].forward.step)
        for line in lines:
            self.probe.write(self._record(line, self._last[line]))

    def _record(self, line: Line, evaluation: _Evaluation) -> Scored:
        pairs = evaluation.pairs
        is_whole = len(pairs) == len(evaluation.rows) and len({p[0].shape[1:] for p in pairs}) == 1
        with np.errstate(all="ignore"):
            pooled, by_batch = rescored(evaluation.kind, pairs) if is_whole else ({}, {})
            labels = _described(evaluation.labels)
        narrow = [one.narrow for one in evaluation.passes[:NEAR_BATCHES] if one.narrow is not None]
        answers = torch.cat(evaluation.answers)[:MAX_ROWS] if evaluation.answers else None
        return Scored(
            site=line[0],
            step=evaluation.passes[0].forward.step,
            rows=evaluation.hashes.numpy().tobytes(),
            answers=b"" if answers is None else answers.numpy().tobytes(),
            labels=labels,
            trained=evaluation.trained[0],
            trained_by_any=evaluation.trained[1],
            near=self._sample.share_near(narrow) if narrow and self.probe.plan.seed == 0 else 0.0,
            outputs=evaluation.outputs,
            restored=evaluation.restored,
            kind=evaluation.kind,
            pooled=pooled,
            by_batch=by_batch,
            input_ids=tuple(self._ids[line, "input"]),
            label_ids=tuple(self._ids[line, "labels"]),
            output_ids=tuple(self._ids[line, "output"]),
        )


def _hashes(data: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    return row_hashes(whole_rows(data, args, kwargs)).cpu()


def _counted(comparison: Comparison, target: torch.Tensor) -> NDArray[Any]:
    """As (labels, columns). Padding is left out, since a fair change may pad otherwise."""
    values, ignored = target.to("cpu", torch.float32, copy=True), comparison.task.ignored
    if comparison.task.kind == CLASSES or ignored is not None:
        return (values if ignored is None else values[values != ignored]).reshape(-1, 1).numpy()
    return values.reshape(len(values), -1).numpy()


def _described(batches: list[NDArray[Any]]) -> Labels | None:
    if not sum(batch.size for batch in batches):
        return None
    if len({batch.shape[1] for batch in batches}) > 1:
        batches = [batch.reshape(-1, 1) for batch in batches]
    labels = np.nan_to_num(np.concatenate(batches)) + 0
    wide = labels.astype(np.float64)
    spreads = wide.std(0)
    plain = ((wide - wide.mean(0)) / np.where(spreads > 0, spreads, 1)).ravel()
    places = np.arange(plain.size, dtype=np.float64)
    return Labels(
        count=labels.size,
        order=zlib.crc32(labels.tobytes()),
        bag=zlib.crc32(np.sort(labels, axis=None).tobytes()),
        pattern=tuple(float(plain @ np.sin(w * places) / plain.size**0.5) for w in _WAVES),
        spread=float(np.sqrt(np.square(spreads).mean())),
    )
