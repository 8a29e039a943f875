"""Finds the processes that train one model together, so that rules can compare them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.analysis.run import Run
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


def missing_ranks(job: Sequence[Run]) -> list[int]:
    return sorted(set(range(job[0].progress.world_size)) - {run.progress.rank for run in job})
