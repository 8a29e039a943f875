from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from gradsleuth.analysis.ranks import Replica, common_steps
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.distributed.peers import teams_compared, teams_led_by
from gradsleuth.rules.rule import NotChecked, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.source.search import argument_of_call

# An input that never changes, such as a whole graph, may go with labels that differ by rank.
MIN_DISTINCT_BATCHES = 4
# A rank that has met no more rows than this many epochs' worth has the same rows in each epoch.
ONE_EPOCH = (0.8, 1.1)
_USE_SAMPLER = (
    "give the loader `sampler=DistributedSampler(dataset)`, or have each rank read only its own "
    "share of the rows"
)


@rule(
    "fact",
    subject=teams_compared,
    needs=("replicas", "samplers"),
    live=True,
    advice=(
        Advice(
            LIGHTNING,
            "{}; Lightning adds that sampler unless `use_distributed_sampler=False`",
            at=("use_distributed_sampler",),
            always=True,
        ),
    ),
)
def ranks_share_data(run: Run, code: Code) -> Iterator[Finding]:
    """Data parallel ranks train on the same rows.

    Ranks that are given the same batch compute the same gradient, so the job learns no faster
    than one process would. DistributedSamplers with different seeds cut their shares from
    different shuffles, so in each epoch some rows are seen twice and others not at all.

    Only ranks under one DistributedDataParallel group, or under FSDP2, are compared: tensor and
    pipeline parallel ranks share their batches by design. Shared validation data is no fault, and
    nor are batches that each rank draws at random for itself.

    ```diff
    - loader = DataLoader(data, batch_size=64, shuffle=True)
    + loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data))
    ```
    """
    teams = [team for team in teams_led_by(run) if team[0].replication.leader is not None]
    if not teams:
        raise NotChecked("no ranks are known to be data parallel")
    for team in teams:
        found = _same_batches(team, code) or _unlike_seeds(team, code) or _whole_set(team, code)
        if found is not None:
            yield replace(found, fit=team[0].replication.fit)


def _twins(team: list[Replica], key: Callable[[Replica], Hashable]) -> tuple[int, ...]:
    """The ranks that share a key, other than None, with another."""
    ranks = defaultdict(list)
    for replica in team:
        ranks[key(replica)].append(replica.rank)
    ranks.pop(None, None)
    return tuple(sorted(rank for alike in ranks.values() if len(alike) > 1 for rank in alike))


def _loader_span(replica: Replica, code: Code, label: str) -> Span | None:
    training = replica.run.training(replica.replication.fit)
    return code.at(training.loader.site, label) if training and training.loader else None


def _same_batches(team: list[Replica], code: Code) -> Finding | None:
    steps = common_steps(team)

    def batches(replica: Replica) -> Hashable:
        hashes = tuple(replica.fingerprints[step].batch for step in steps)
        # Ranks with different shards may still feed a generator the same noise.
        share = replica.shard.rank if replica.shard else None
        return (share, hashes) if len(set(hashes) - {None}) >= MIN_DISTINCT_BATCHES else None

    if not (ranks := _twins(team, batches)):
        return None
    first = team[0]
    loader = _loader_span(first, code, "this loader gives each of them the same rows")
    remedy = _USE_SAMPLER
    if first.run.via(first.run.optimizers[first.replication.fit].step_site) == "accelerate":
        remedy = "train on the loader that `accelerator.prepare` returns"
    if first.shard is not None:
        remedy = "leave out the sampler's `rank` and `num_replicas`, or give it the global rank"
    elif loader is None:
        remedy = "have each rank draw its batches with its own seed, or from its own rows"
    found = finding(
        "warning",
        "ranks train on the very same batches",
        loader,
        code.at(first.fingerprints[steps[0]].site, "the batch reaches the model here"),
        seen=f"their inputs were identical at all {len(steps)} steps that were compared",
        help=remedy,
    )
    return replace(found, ranks=ranks)


def _unlike_seeds(team: list[Replica], code: Code) -> Finding | None:
    shards = [replica.shard for replica in team if replica.shard and replica.shard.shuffle]
    seeds = {shard.seed for shard in shards}
    if len(shards) < len(team) or len(seeds) == 1 or shards[0].replicas < 2:
        return None
    missed = (1 - 1 / shards[0].replicas) ** shards[0].replicas
    found = finding(
        "note",
        "each rank's DistributedSampler has its own seed, so their shares overlap",
        argument_of_call(code, "DistributedSampler", "seed", "this differs between ranks"),
        _loader_span(team[0], code, "the sampler is used here"),
        seen=(
            f"the ranks shuffled with {len(seeds):,} different seeds, which leaves about "
            f"{percent(missed)} of the rows out of each epoch"
        ),
        help="give the sampler the same `seed`, and the same number in `set_epoch`, on every rank",
        missed_share=missed,
    )
    return replace(found, ranks=tuple(replica.rank for replica in team))


def _whole_set(team: list[Replica], code: Code) -> Finding | None:
    def rows(replica: Replica) -> Hashable:
        training = replica.run.training(replica.replication.fit)
        if training is None or training.inputs is None or training.loader is None:
            return None
        inputs, epoch = training.inputs, training.loader.length * training.loader.batch_size
        fixed = 0 < ONE_EPOCH[0] * epoch <= inputs.distinct_rows <= ONE_EPOCH[1] * epoch
        return inputs.sketch if fixed and replica.shard is None else None

    if not (ranks := _twins(team, rows)):
        return None
    found = finding(
        "note",
        "every rank goes through the whole training set",
        _loader_span(team[0], code, "this loader does not split the rows between ranks"),
        seen=f"each epoch showed the model every row {len(ranks):,} times, once on each rank",
        help=_USE_SAMPLER,
    )
    return replace(found, ranks=ranks)
