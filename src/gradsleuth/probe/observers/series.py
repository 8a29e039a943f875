"""The loss and the learning rate of every step, in windows that widen as the run grows."""

import math
from dataclasses import dataclass, field

import torch

from gradsleuth.probe.backlog import Backlog, PlainStep
from gradsleuth.probe.events import Step
from gradsleuth.probe.fits import MAX_GROUPS, as_float
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit
from gradsleuth.probe.tensors import Number, floats
from gradsleuth.trace.loop import Window

# Windows hold one step up to here, and then grow by one step for each as many again.
RESOLUTION = 250
# A loss this many times the recent level asks for a deep step. Near zero such jumps are only
# noise, so it must also reach this share of the first loss.
JUMP = 4.0
JUMP_FLOOR = 0.25


@dataclass(slots=True)
class _Track:
    unread: list[tuple[int, int, Number | None, int, tuple[float, ...] | None]] = field(
        default_factory=list
    )
    # The last step of the window that steps now fall into.
    end: int = 0
    start: int = 0
    first_step: int = 0
    steps: int = 0
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    high_batch: int = -1
    level: float = math.nan
    first: float = 0.0
    rates: tuple[float, ...] = ()
    # As the optimizer had them at the latest step.
    given: list[object] = field(default_factory=list)


class Series(Observer):
    name = "series"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._tracks: dict[Fit, _Track] = {}

    def after_step(self, step: Step) -> None:
        fit = step.fit
        if fit.pace.muted:
            return
        forwards = step.backwards[-1].forwards if step.backwards else ()
        self._add_now(step, forwards[0].batch if forwards else -1)

    def on_unwatched_step(self, step: Step) -> None:
        if not step.fit.pace.muted:
            self._add_now(step, self.probe.local.batch)

    def _add_now(self, step: Step, batch: int) -> None:
        losses = [backward.value for backward in step.backwards if backward.value is not None]
        self._add(step.fit, [(losses, batch, _given_rates(step.fit), None)])

    def on_plain_steps(self, backlog: Backlog) -> None:
        if backlog.steps and not backlog.fit.pace.muted:
            self._add(backlog.fit, backlog.steps)

    def _add(self, fit: Fit, steps: list[PlainStep]) -> None:
        track = self._tracks.get(fit) or self._tracks.setdefault(fit, _Track())
        value, track.given = None, steps[-1][2]
        for offset, (losses, batch, given, _) in enumerate(steps):
            fit_step, rates = fit.steps + offset, None
            if fit_step >= track.end:
                track.end = fit_step + 1 + fit_step // RESOLUTION
                # Rates that are kept on a device stay as they were last read.
                if not track.rates or all(map(self._can_read, given)):
                    track.rates = tuple(map(as_float, given))
                rates = track.rates
            value = losses[0] if len(losses) == 1 else _mean(losses)
            track.unread.append((fit_step, self.probe.step + offset, value, batch, rates))
        if value is None or isinstance(value, float) or fit.pace.sampled:
            self._read(fit, track)

    def _can_read(self, rate: object) -> bool:
        return not isinstance(rate, torch.Tensor) or self.probe.can_read(rate)

    def on_flush(self) -> None:
        if self.probe.schedule.sampled:
            for fit, track in self._tracks.items():
                self._read(fit, track)

    def on_finish(self) -> None:
        for fit, track in self._tracks.items():
            self._read(fit, track)
            if track.steps:
                self._write(fit, track, tuple(map(as_float, track.given)))

    def _read(self, fit: Fit, track: _Track) -> None:
        unread, track.unread = track.unread, []
        values = floats([entry[2] for entry in unread])
        for (fit_step, step, _, batch, rates), value in zip(unread, values, strict=True):
            if not track.steps:
                track.start, track.first_step = fit_step, step
            self._take(fit, track, value, batch)
            if rates is not None:
                self._write(fit, track, rates)
        if track.level > 0:
            fit.pace.ceiling = max(JUMP * track.level, JUMP_FLOOR * track.first)

    def _take(self, fit: Fit, track: _Track, value: float, batch: int) -> None:
        track.steps += 1
        track.total += value
        if value < track.low:
            track.low = value
        if value > track.high:
            track.high, track.high_batch = value, batch
        track.first = track.first or value
        if value > JUMP * track.level > 0 and value > JUMP_FLOOR * track.first:
            self.probe.schedule.look_closer(fit.pace)
        track.level = 0.9 * track.level + 0.1 * value if track.level == track.level else value

    def _write(self, fit: Fit, track: _Track, rates: tuple[float, ...]) -> None:
        self.probe.write(
            Window(
                fit=fit.id,
                start=track.start,
                steps=track.steps,
                step=track.first_step,
                loss=track.total / track.steps,
                low=track.low,
                high=track.high,
                lr=rates,
                high_batch=track.high_batch,
            )
        )
        track.steps, track.total, track.low, track.high = 0, 0.0, math.inf, -math.inf


def _mean(values: list[Number]) -> Number | None:
    return sum(values[1:], values[0]) / len(values) if values else None


def _given_rates(fit: Fit) -> list[object]:
    return [group.get("lr") for group in fit.param_groups()[:MAX_GROUPS]]
