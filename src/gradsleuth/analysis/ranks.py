"""Finds the processes that train one model together, so that rules can compare them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.analysis.run import Run
from gradsleuth.trace.figures import Rescored
from gradsleuth.trace.measures import Evaluation
from gradsleuth.trace.stacks import Fingerprint, Job, Replication, Shard


@dataclass(frozen=True)
class Replica:
    """One optimizer on one rank."""

    run: Run
    replication: Replication

    @property
    def rank(self) -> int:
        return self.run.progress.rank

    @cached_property
    def fingerprints(self) -> dict[int, Fingerprint]:
        return {f.step: f for f in self.run.all(Fingerprint) if f.fit == self.replication.fit}

    @cached_property
    def shard(self) -> Shard | None:
        """The DistributedSampler that fed it."""
        training = self.run.training(self.replication.fit)
        shards = self.run.all(Shard)
        if training is None or training.loader is None:
            return shards[0] if len(shards) == 1 else None
        return next((shard for shard in shards if shard.loader == training.loader.id), None)


def jobs(runs: Sequence[Run]) -> list[list[Run]]:
    """A command may launch several jobs, and an elastic launcher may start one again."""
    found = defaultdict(list)
    turns: Counter[object] = Counter()
    for run in runs:
        for job in run.all(Job)[:1]:
            key = (job.name, run.progress.world_size)
            turns[key, run.progress.rank] += 1
            found[key, turns[key, run.progress.rank]].append(run)
    return list(found.values())


def teams(job: Sequence[Run]) -> list[list[Replica]]:
    """Sets of two or more replicas of the same parameters, each by rank."""
    found = defaultdict(list)
    for run in job:
        for replication in run.all(Replication):
            optimizer = run.optimizers.get(replication.fit)
            ids = [i for group in optimizer.groups for i in group.params] if optimizer else []
            layout = tuple((p.name, p.shape) for i in ids if (p := run.params.get(i)))
            key = (replication.fit, replication.scheme, replication.leader, hash(layout))
            found[key].append(Replica(run, replication))
    return [team for team in found.values() if len(team) > 1]


def common_steps(team: Sequence[Replica]) -> list[int]:
    return sorted(set.intersection(*(set(replica.fingerprints) for replica in team)))


def fellows(run: Run) -> list[Run]:
    """The other ranks of its job."""
    job = next((job for job in jobs(run.peers) if run in job), []) if run.all(Job) else []
    return [other for other in job if other is not run]


def with_other_shares(run: Run, own: Rescored) -> list[Rescored]:
    """An evaluation, and then those that other ranks made at that line and step, of other rows."""
    shares = {_first_rows(run, own): own}
    for other in fellows(run):
        for share in other.all(Rescored):
            if (share.step, other.place(share.site)) == (own.step, run.place(own.site)):
                shares.setdefault(_first_rows(other, share), share)
    return list(shares.values())


def _first_rows(run: Run, share: Rescored) -> object:
    """None for rows in a random order, of which the first says nothing."""
    place = run.place(share.site)
    made = [e for e in run.all(Evaluation) if run.place(e.site) == place]
    if not made:
        return None
    nearest = min(made, key=lambda evaluation: abs(evaluation.step - share.step))
    loader = run.loaders.get(nearest.loader)
    return None if loader and loader.sampler == "RandomSampler" else nearest.first_input


def over_all_rows(shares: Sequence[Rescored], formula: str) -> list[float]:
    """Each variant of a figure, as a mean of the ranks' by their labels."""
    labels = max(sum(share.labels for share in shares), 1)
    parts = ([v * share.labels / labels for v in share.pooled.get(formula, ())] for share in shares)
    return [sum(variant) for variant in zip(*parts, strict=False)]


def missing_ranks(job: Sequence[Run]) -> list[int]:
    return sorted(set(range(job[0].progress.world_size)) - {run.progress.rank for run in job})
