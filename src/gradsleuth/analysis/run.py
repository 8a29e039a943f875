"""One process's run, as the rules see it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from msgspec import structs

from gradsleuth.analysis.store import SomeRecord, Store
from gradsleuth.analysis.supervision import why_unsupervised
from gradsleuth.analysis.training import Training
from gradsleuth.trace.base import Record
from gradsleuth.trace.experiments import Reference
from gradsleuth.trace.loop import Cycle, Tally, Window
from gradsleuth.trace.measures import Activations, Evaluation, Inputs, Loader, Score
from gradsleuth.trace.models import Model, Optimizer, Param, Update
from gradsleuth.trace.process import Crash, Header, ObserverFailed, Progress, Site

SomeEvent = TypeVar("SomeEvent", bound=Record)


@dataclass(frozen=True)
class Seen(Generic[SomeEvent]):
    """An event, how often it happened, and the first and last step at which it did."""

    event: SomeEvent
    count: int
    first: int
    last: int


class Run:
    """A snapshot: make a new one when the store has grown."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.header = next(iter(store.all(Header)), Header(0, 0.0))
        self.progress = next(iter(store.all(Progress)), Progress())
        # Every process of the job, this one included, by rank.
        self.peers: Sequence[Run] = (self,)
        # The exit status of the whole command, once it has ended. Negative for a signal.
        self.status: int | None = None

    def all(self, kind: type[SomeRecord]) -> list[SomeRecord]:
        return self._store.all(kind)

    def events(self, kind: type[SomeEvent]) -> list[Seen[SomeEvent]]:
        return [
            Seen(tally.event, tally.count, tally.first, tally.last)
            for tally in self.all(Tally)
            if isinstance(tally.event, kind)
        ]

    @property
    def steps(self) -> int:
        return self.progress.steps

    @property
    def complete(self) -> bool:
        """Whether the script ran to its own end, so that its full length is known."""
        return self.progress.ending == "exit"

    @cached_property
    def sites(self) -> dict[int, Site]:
        return {site.id: site for site in self.all(Site)}

    def place(self, site: int) -> tuple[str, int, int]:
        """Equal for sites that differ only in who called them."""
        found = self.sites.get(site)
        return (found.file, found.line, found.column) if found else ("", 0, 0)

    def via(self, site: int) -> str:
        """The library that stood between the user's line and the event, if any."""
        return self.sites[site].via if site in self.sites else ""

    @cached_property
    def models(self) -> dict[int, Model]:
        return {model.id: model for model in self.all(Model)}

    @cached_property
    def params(self) -> dict[int, Param]:
        return {param.id: param for param in sorted(self.all(Param), key=lambda p: p.id)}

    @cached_property
    def loaders(self) -> dict[int, Loader]:
        return {loader.id: loader for loader in self.all(Loader)}

    @cached_property
    def optimizers(self) -> dict[int, Optimizer]:
        return {optimizer.id: optimizer for optimizer in self.all(Optimizer)}

    @cached_property
    def holders(self) -> dict[int, list[Optimizer]]:
        """For each parameter, the optimizers that hold it."""
        holders = defaultdict(list)
        for optimizer in self.optimizers.values():
            for group in optimizer.groups:
                for param in group.params:
                    holders[param].append(optimizer)
        return dict(holders)

    @cached_property
    def failures(self) -> dict[str, ObserverFailed]:
        return {failure.observer: failure for failure in self.all(ObserverFailed)}

    @cached_property
    def crash(self) -> Crash | None:
        """The exception that the script died of."""
        crashes = self.all(Crash)
        if not crashes or crashes[-1].step != self.steps:
            return None
        # A launcher such as `mp.spawn` catches the exception itself, and then fails.
        return crashes[-1] if crashes[-1].uncaught or self.status else None

    @cached_property
    def trainings(self) -> list[Training]:
        """Every optimizer that has stepped, and every set of weights updated by hand."""
        stepped = [o for o in sorted(self.optimizers.values(), key=lambda o: o.id) if o.steps]
        found = [self._training(optimizer) for optimizer in stepped]
        return [
            replace(t, unsupervised=why_unsupervised(self, t, [o for o in found if o is not t]))
            for t in found
        ]

    def training(self, fit: int | None) -> Training | None:
        return next((training for training in self.trainings if training.id == fit), None)

    @property
    def main_training(self) -> Training | None:
        return max(reversed(self.trainings), key=lambda t: t.steps, default=None)

    @cached_property
    def stages(self) -> list[Training]:
        """The trainings that are not tiny beside the longest."""
        longest = max((training.steps for training in self.trainings), default=0)
        return [training for training in self.trainings if 10 * training.steps >= longest]

    @property
    def final_training(self) -> Training | None:
        """Of those that were under way at the end, the one with the most weights."""
        start = max((training.optimizer.first_step for training in self.stages), default=0)
        final = [training for training in self.stages if training.optimizer.last_step > start]
        sizes = [sum(math.prod(param.shape) for param in training.params) for training in final]
        return final[sizes.index(max(sizes))] if final else self.main_training

    def _training(self, optimizer: Optimizer) -> Training:
        fit = optimizer.id
        ids = [param for group in optimizer.groups for param in group.params]
        inputs = next((found for found in self.all(Inputs) if found.fit == fit), None)
        cycles = [seen for seen in self.events(Cycle) if seen.event.fit == fit]
        return Training(
            optimizer=optimizer,
            params=tuple(self.params[param] for param in ids if param in self.params),
            windows=tuple(w for w in self.all(Window) if w.fit == fit),
            scores=tuple(s for s in self.all(Score) if s.fit == fit),
            updates=tuple(u for u in self.all(Update) if u.fit == fit),
            activations=tuple(a for a in self.all(Activations) if a.fit == fit),
            evaluations=tuple(e for e in self.evaluations if e.fit == fit),
            inputs=inputs,
            loader=self.loaders.get(inputs.loader) if inputs else None,
            accumulation=max(cycles, key=lambda s: s.count).event.backwards if cycles else 1,
            reference=next((found for found in self.all(Reference) if found.fit == fit), None),
        )

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """With each of a reloaded or averaged copy credited to the training that it came from."""
        every = self.all(Evaluation)
        teachers = {evaluation.model for evaluation in every if evaluation.use == "trained on"}
        return [e if e.fit or e.unlike or e.model in teachers else self._credited(e) for e in every]

    def _credited(self, evaluation: Evaluation) -> Evaluation:
        for optimizer in sorted(self.optimizers.values(), key=lambda o: -o.first_step):
            held = (self.params.get(i) for group in optimizer.groups for i in group.params)
            shapes = [self._shapes.get(model) for model in {p.model for p in held if p}]
            begun = optimizer.steps and optimizer.first_step < evaluation.step
            if begun and self._shapes.get(evaluation.model, []) in shapes:
                steps = min(evaluation.step - optimizer.first_step, optimizer.steps)
                return structs.replace(evaluation, fit=optimizer.id, fit_step=steps)
        return evaluation

    @cached_property
    def _shapes(self) -> dict[int, list[tuple[int, ...]]]:
        """Those of each model's weights. A wrapper around a copy changes only their names."""
        shapes = defaultdict(list)
        for param in self.params.values():
            shapes[param.model].append(param.shape)
        return {model: sorted(own) for model, own in shapes.items() if model}


def runs_of(stores: Sequence[Store]) -> list[Run]:
    runs = sorted(map(Run, stores), key=lambda run: (run.progress.rank, run.header.started))
    for run in runs:
        run.peers = runs
    return runs
