"""Sets a language model's labels beside its input tokens, on the first sampled steps."""

import itertools
import re
import sys
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.events import Backward, Call, Forward, Loss
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.loss_facts import CLASS_LOSSES
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.packages import USER
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable, tensors_in
from gradsleuth.trace.stacks import Endings, Tokens

# A data pipeline treats all batches alike, so this many settle it.
MAX_BATCHES = 48
MAX_SITES = 16
# An encoder and a decoder each embed tokens and positions.
MAX_EMBEDDED = 4
MIN_LENGTH = 4
# Whether the model has learnt to stop is judged on so many of the latest texts.
LATEST_ENDS = 24
# Labels that match the following tokens this often are those tokens.
ALIGNED = 0.95
# `end` and `stop` in lower case are the bounds of slices.
_END_NAME = re.compile(r"((?i:eos|eot)|END|STOP)(?i:_tok(en)?)?(?i:_id|_idx|_index)?")
_UNKNOWN = -1


@dataclass(frozen=True, slots=True)
class _Given:
    """What a model was called with."""

    site: int
    module: torch.nn.Module
    tokens: torch.Tensor
    mask: torch.Tensor | None
    others: list[torch.Tensor]


@dataclass(frozen=True, slots=True)
class _Fit:
    """Tokens and labels, both as (batch, time), and how well they line up."""

    tokens: torch.Tensor
    labels: torch.Tensor
    # Where each label stands among the flattened ones.
    places: torch.Tensor
    compared: int
    one_ahead: int
    two_ahead: int

    @property
    def matches(self) -> int:
        return max(self.one_ahead, self.two_ahead)

    @property
    def is_aligned(self) -> bool:
        return self.matches >= ALIGNED * self.compared > 0


@dataclass(slots=True, eq=False)
class _Counts:
    site: int
    call_site: int
    declared: frozenset[int]
    # The tokens are not the model's main input, but what one of its embeddings was given.
    inner: bool = False
    sums: Counter[str] = field(default_factory=Counter)
    # Per token: it followed a run of counted labels; and was attended to; it ended such a run.
    following: Counter[int] = field(default_factory=Counter)
    attended: Counter[int] | None = None
    last: Counter[int] = field(default_factory=Counter)
    labels: set[int] = field(default_factory=set)
    missed: deque[bool] = field(default_factory=lambda: deque(maxlen=LATEST_ENDS))

    def record(self) -> Tokens:
        return Tokens(self.site, self.call_site, **self.sums, endings=self.endings())

    def endings(self) -> Endings | None:
        known = [token for token, _ in self.following.most_common() if token != _UNKNOWN]
        if not known:
            return None
        token = next((token for token in known if token in self.declared), known[0])
        return Endings(
            token=token,
            declared=token in self.declared,
            stops=self.following.total(),
            at_token=self.following[token],
            attended=None if self.attended is None else self.attended[token],
            alike=max(self.last.values()),
            learnt=not self.labels.isdisjoint({token, *self.declared}),
            ends=len(self.missed),
            missed=sum(self.missed),
        )


class TokenLabels(Observer):
    name = "tokens"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._given: _Given | None = None
        self._embedded: list[_Given] = []
        self._counts: dict[int, _Counts] = {}

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not self.probe.schedule.sampled or not forward.grad:
            self._given = None
        elif (tokens := _integers(call.input)) is not None and tokens.dim() == 2:
            found = (t for t in tensors_in((call.args, call.kwargs)) if t is not call.input)
            others = [t for t in map(_integers, found) if t is not None and t.shape == tokens.shape]
            self._given = _Given(forward.site, call.module, tokens, _attention_mask(call), others)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._given, self._embedded = None, []

    def on_op(self, op: Op) -> None:
        """A decoder's tokens may be a second argument, or be made inside the model."""
        module = self.probe.local.module
        if op.name == "embedding" and op.made.grad and module is not None:
            tokens = _integers(op.inputs[0])
            if tokens is not None and tokens.dim() == 2:
                given = _Given(op.made.site, module, tokens, None, [])
                self._embedded = [*self._embedded[1 - MAX_EMBEDDED :], given]

    def on_loss(self, loss: Loss) -> None:
        if (
            not (self._given or self._embedded)
            or loss.name not in CLASS_LOSSES
            or not loss.prediction.requires_grad
        ):
            return
        counts, labels = self._counts.get(loss.site), _integers(loss.target)
        if counts.sums["batches"] >= MAX_BATCHES if counts else len(self._counts) >= MAX_SITES:
            return
        ignored = loss.options.get("ignore_index", -100)
        found = None if labels is None else self._best_fit(counts, labels, ignored)
        if found is None:
            return
        given, fit = found
        if counts is None:
            ends = frozenset(self._end_tokens(given.module))
            counts = self._counts[loss.site] = _Counts(loss.site, given.site, ends)
            counts.inner = given is not self._given
        counts.sums.update(
            batches=1,
            compared=fit.compared,
            one_ahead=fit.one_ahead,
            two_ahead=fit.two_ahead,
            moved=int(fit.two_ahead > fit.one_ahead and _was_moved(given, fit, ignored)),
        )
        if fit.one_ahead >= ALIGNED * fit.compared > 0 and not counts.inner:
            _count_endings(counts, fit, given.mask, ignored)
            _count_misses(counts, fit, loss.prediction, ignored)
        self.probe.recorder.update(counts, counts.record)

    def _best_fit(
        self, counts: _Counts | None, labels: torch.Tensor, ignored: int
    ) -> tuple[_Given, _Fit] | None:
        """The main input, unless the first batch's labels follow other tokens and not those."""

        def best(givens: list[_Given]) -> tuple[_Given, _Fit] | None:
            fits = (
                (given, fit) for given in givens for fit in _fits(given.tokens, labels, ignored)
            )
            return max(fits, key=lambda pair: pair[1].matches, default=None)

        if counts is not None and counts.inner:
            return best(self._embedded)
        main = best([self._given] if self._given else [])
        if counts is not None or (main is not None and main[1].is_aligned):
            return main
        inner = best(self._embedded)
        return inner if inner is not None and inner[1].is_aligned else main

    def _end_tokens(self, model: torch.nn.Module) -> Iterator[int]:
        """As Hugging Face's configs name them, or else the script's constants."""
        found: list[Any] = []
        for module in itertools.islice(model.modules(), 8):
            for name in ("config", "generation_config"):
                value = getattr(vars(module).get(name), "eos_token_id", None)
                found += value if isinstance(value, list | tuple) else [value]
        for frame in frames_from(sys._getframe()):
            if self.probe.sites.package(frame.f_code) is USER:
                found += [v for k, v in list(frame.f_globals.items()) if _END_NAME.fullmatch(k)]
        return (token for token in found if type(token) is int)


def _integers(value: object) -> torch.Tensor | None:
    tensor = readable(value)
    return tensor if tensor is not None and tensor.dtype in (torch.int64, torch.int32) else None


def _attention_mask(call: Call) -> torch.Tensor | None:
    for named in (call.kwargs, *call.args[:1]):
        if isinstance(named, Mapping) and "attention_mask" in named:
            return readable(named["attention_mask"])
    return None


def _fits(tokens: torch.Tensor, labels: torch.Tensor, ignored: int) -> Iterator[_Fit]:
    """Each way in which the labels may have been flattened, with time along either axis."""
    for rows in (tokens, tokens.T):
        width, rest = divmod(labels.numel(), len(rows))
        if not rest and MIN_LENGTH <= width <= rows.shape[1] <= width + 2:
            flat = labels.cpu().reshape(-1)
            order = torch.arange(len(flat), device="cpu")
            for places in (order.view(-1, width), order.view(width, -1).T):
                yield _fit(rows.cpu(), flat[places], places, ignored)


def _fit(tokens: torch.Tensor, labels: torch.Tensor, places: torch.Tensor, ignored: int) -> _Fit:
    now, one, two = tokens[:, :-2], tokens[:, 1:-1], tokens[:, 2:]
    early = labels[:, : now.shape[1]]
    # Inputs that were cut for a shift lack the token that a text's last label names.
    last = labels[:, 1:][:, : now.shape[1]] == ignored
    last = torch.nn.functional.pad(last, (0, now.shape[1] - last.shape[1]))
    lacking = last & (early != one) & (early != two)
    telling = (early != ignored) & ~lacking & (one != two) & (now != two)
    counts = torch.stack([telling, telling & (early == one), telling & (early == two)])
    return _Fit(tokens, labels, places, *counts.sum((1, 2)).tolist())


def _was_moved(given: _Given, fit: _Fit, ignored: int) -> bool:
    """A loss that aims two ahead on purpose drops two positions or none, and never just one."""
    used = (fit.labels != ignored).any(0).nonzero().max().item() + 1
    if used == fit.tokens.shape[1] - 1:
        return True
    handed = (f for labels in given.others for f in _fits(given.tokens, labels, ignored))
    return any(f.one_ahead >= ALIGNED * f.compared > 0 for f in handed)


def _count_misses(counts: _Counts, fit: _Fit, prediction: torch.Tensor, ignored: int) -> None:
    """The same places count whether or not the end token is a label there."""
    endings, scores = counts.endings(), readable(prediction)
    if endings is None or scores is None or scores.numel() != fit.labels.numel() * scores.shape[1]:
        return
    width = min(fit.tokens.shape[1] - 1, fit.labels.shape[1])
    is_end = fit.tokens[:, : width + 1] == endings.token
    ends = is_end[:, 2:] & ~is_end[:, 1:-1] & (fit.labels[:, : width - 1] != ignored)
    places = fit.places[:, 1:width][ends][:LATEST_ENDS].to(scores.device)
    rows = scores.reshape(len(scores), scores.shape[1], -1)
    predicted = rows[places // rows.shape[2], :, places % rows.shape[2]].argmax(1)
    counts.missed.extend((predicted != endings.token).tolist())


def _count_endings(counts: _Counts, fit: _Fit, mask: torch.Tensor | None, ignored: int) -> None:
    tokens, labels = fit.tokens, fit.labels
    counted = labels != ignored
    counts.labels.update(labels[counted].unique().tolist())
    rows, times = (counted[:, :-1] & ~counted[:, 1:]).nonzero().unbind(1)
    # The first ignored label stands for the token two places after the last counted one's input.
    inside = times + 2 < tokens.shape[1]
    if mask is not None:
        rows, times, inside = rows[inside], times[inside], inside[inside]
    places = (times + 2).clamp(max=tokens.shape[1] - 1)
    following = tokens[rows, places].where(inside, max(ignored, _UNKNOWN))
    counts.following.update(following.tolist())
    counts.last.update(labels[rows, times].tolist())
    if mask is not None and mask.shape == tokens.shape:
        counts.attended = counts.attended or Counter()
        counts.attended.update(following[mask.cpu()[rows, places] != 0].tolist())
