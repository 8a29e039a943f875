import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from gradsleuth.analysis.ranks import Replica, common_steps
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity, Span
from gradsleuth.messages.phrases import count, figure, listed
from gradsleuth.rules.distributed.alone import lone_statement, on_every_rank
from gradsleuth.rules.distributed.peers import MIN_LOOKS, teams_compared, teams_led_by
from gradsleuth.rules.rule import NotApplicable, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Load

# Replicas agree bit for bit. This leaves room for ranks whose devices round differently.
TOLERANCE = 1e-6
# A schedule that goes by the clock gives the ranks rates that differ by less than this.
OTHER_RATE = 0.05
_ONE_SCHEDULE = (
    "step the scheduler on every rank, and give it the same metric on each, such as one averaged "
    "with `all_reduce`"
)
# Calls by which a script keeps weights apart, or brings them together, on purpose.
_SHARDING = re.compile(r"all_to_all\w*|reduce_scatter\w*|i?send|i?recv|batch_isend_irecv")
_AVERAGING = re.compile(r"average_parameters|PeriodicModelAverager|PostLocalSGDOptimizer|LocalSGD")
_COLLECTIVES = ("all_reduce", "reduce", "all_gather")
_WEIGHTS = re.compile(r"parameters\(|state_dict\(")


@rule("fact", subject=teams_compared, needs=("replicas",), live=True)
def ranks_diverged(run: Run, code: Code) -> Iterator[Finding]:
    """Weights that should be the same on every rank are not.

    Data parallel training works because every rank starts from the same weights and applies the
    same averaged gradient. Once they differ, each rank trains a model of its own on its share of
    the data, and the checkpoint holds only one of them.

    The usual causes are calling `model.module` in place of the DistributedDataParallel wrapper,
    replacing or unfreezing parameters after wrapping, a step under `no_sync()`, loading weights
    on one rank only, and never wrapping the model.

    Each rank writes checksums of its weights, and they are compared outside the job. Of sharded
    weights only the learning rates are compared. Parameters that DDP was told to ignore, and
    scripts that average their weights by hand, as local SGD does, are left alone. `diagnose` marks
    the statement that only some ranks run, if there is one.

    ```diff
    - loss = criterion(ddp.module(x), y)
    + loss = criterion(ddp(x), y)
    ```
    """
    unlike = [one for team in teams_led_by(run) if (one := _shards_at_other_rates(team, code))]
    yield from unlike
    teams = [team for team in teams_led_by(run) if _is_replicated(team, code)]
    if not teams and not unlike:
        raise NotApplicable("no weights are meant to be the same on every rank")
    for team in teams:
        for part in ("inside", "outside"):
            steps = common_steps(team)
            odd = [_odd_ranks(team, step, part) for step in steps]
            if len(odd) >= MIN_LOOKS and all(odd[-MIN_LOOKS:]):
                agreed = max((i for i, ranks in enumerate(odd) if not ranks), default=-1)
                first = steps[agreed + 1]
                found = _explain(team, odd[-1], code, part, first, steps[-1], agreed < 0)
                yield replace(found, ranks=odd[-1])


@ranks_diverged.remedy
def _run_it_everywhere(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if found.evidence.get("lone"):
        yield from on_every_rank(project.statement(found.span))


def _other_rates(team: list[Replica], tolerance: float) -> list[tuple[int, float, float]]:
    """The steps at which the ranks' rates differ, each with the lowest and the highest."""
    rates = defaultdict(list)
    for training in filter(None, (r.run.training(r.replication.fit) for r in team)):
        for window, rate in training.rates:
            rates[window.start + window.steps].append(rate)
    ends = ((step, min(own), max(own)) for step, own in sorted(rates.items()))
    return [(step, low, high) for step, low, high in ends if high - low > tolerance * high]


def _shards_at_other_rates(team: list[Replica], code: Code) -> Finding | None:
    is_sharded = team[0].replication.scheme == "sharded" and team[0].replication.leader is not None
    if not is_sharded or len(apart := _other_rates(team, OTHER_RATE)) < MIN_LOOKS:
        return None
    (step, low, high), fit, ranks = apart[0], team[0].replication.fit, [r.rank for r in team]
    lone = lone_statement(team, ranks, code, step, on_rate=True)
    found = finding(
        "error",
        "the ranks train their shards of one model at different learning rates",
        lone,
        code.at(team[0].run.optimizers[fit].step_site, "each rank takes its own step here"),
        seen=f"the rates were {figure(low)} and {figure(high)} at step {step:,}, and still "
        f"differed at step {apart[-1][0]:,}",
        help=_ONE_SCHEDULE,
        step=step,
        fit=fit,
        replicas=len(team),
        lone=lone is not None,
    )
    return replace(found, ranks=tuple(ranks))


def _is_replicated(team: list[Replica], code: Code) -> bool:
    first = team[0]
    training = first.run.training(first.replication.fit)
    # An optimizer of bare tensors may be fitting each rank's own inputs, as an attack does.
    if training is None or not any(param.model for param in training.params):
        return False
    if first.replication.scheme == "sharded" or _syncs_by_hand(code):
        return False
    if first.replication.scheme:
        return True
    # With no wrapper, only the sampler says that the ranks are meant to be copies. A framework
    # may have a scheme of its own.
    split = first.shard is not None and first.shard.replicas == first.run.progress.world_size
    return split and not first.run.via(training.optimizer.step_site)


def _syncs_by_hand(code: Code) -> bool:
    for module in filter(None, map(code.module, code.texts)):
        for node in ast.walk(module):
            if _SHARDING.fullmatch(tree.called(node)) or _AVERAGING.fullmatch(tree.called(node)):
                return True
            if isinstance(node, ast.For) and _WEIGHTS.search(ast.unparse(node.iter)):
                calls = (call for call in ast.walk(node) if tree.called(call) in _COLLECTIVES)
                if any(".grad" not in ast.unparse(call) for call in calls):
                    return True
    return False


def _odd_ranks(team: list[Replica], step: int, part: str) -> tuple[int, ...]:
    """The ranks that differ from the majority, or all of them where there is none."""
    sums = {replica.rank: getattr(replica.fingerprints[step], part) for replica in team}
    if not all(values and math.isfinite(values[1]) for values in sums.values()):
        return ()
    usual, holders = Counter(sums.values()).most_common(1)[0]
    odd = [rank for rank, own in sums.items() if math.dist(own, usual) > TOLERANCE * usual[1]]
    return tuple(odd if 2 * holders > len(team) or not odd else sums)


def _explain(
    team: list[Replica],
    odd: tuple[int, ...],
    code: Code,
    part: str,
    step: int,
    last: int,
    from_start: bool,
) -> Finding:
    severity, why, span, remedy = (
        _why_unaveraged(team[0], code, from_start)
        if part == "outside"
        else _why_despite_wrapper(team, code, from_start)
    )
    replication, lone = team[0].replication, None
    if part == "inside" and not (replication.bypass_site or replication.no_sync_site):
        lone = lone_statement(team, odd, code, step, on_rate=remedy == _ONE_SCHEDULE)
    when = "before the first step" if from_start else f"after {count(step, 'step')}"
    return finding(
        severity,
        f"the ranks train different weights: {why}",
        lone,
        span,
        code.at(replication.wrapper_site, "the model is wrapped here"),
        seen=f"the weights differed between ranks {when}, and still did after {last:,}",
        help=remedy,
        step=step,
        fit=replication.fit,
        replicas=len(team),
        lone=lone is not None,
    )


_Cause = tuple[Severity, str, Span | None, str]


def _why_despite_wrapper(team: list[Replica], code: Code, from_start: bool) -> _Cause:
    run, replication = team[0].run, team[0].replication
    optimizer = run.optimizers[replication.fit]
    if span := code.at(replication.bypass_site, "this calls the model inside the wrapper"):
        remedy = (
            "call the DistributedDataParallel wrapper itself in training, and keep `.module` for "
            "saving and evaluation: only the wrapper's `forward` has the gradients averaged"
        )
        return "error", "the forward pass goes around the DDP wrapper", span, remedy
    if span := code.at(replication.no_sync_site, "the last pass before the step runs here"):
        remedy = "run the last forward and backward pass before each step outside `no_sync()`"
        return "error", "steps are taken under `no_sync()`", span, remedy
    if from_start:
        loads = [load.site for replica in team[:1] for load in replica.run.all(Load)]
        span = code.at(loads[-1], "loaded here") if loads else None
        remedy = (
            "load or initialise the weights before wrapping the model, or do it alike on every "
            "rank: DDP copies them from rank 0 only when it is built"
        )
        return "error", "they were changed after DDP had copied them", span, remedy
    span = code.at(optimizer.step_site, "each rank takes its own step here")
    for _, low, high in _other_rates(team, 0)[:1]:
        why = f"their learning rates differ, as {figure(low)} and {figure(high)}"
        return "error", why, span, _ONE_SCHEDULE
    remedy = (
        "make every change to the weights and gradients on every rank, from the same values: look "
        "for code that runs on one rank only, or that draws random numbers"
    )
    return "note" if replication.hooked else "warning", "their updates differ", span, remedy


def _why_unaveraged(replica: Replica, code: Code, from_start: bool) -> _Cause:
    run, replication = replica.run, replica.replication
    params = [run.params[i] for i in replication.outside if i in run.params]
    names = listed(f"`{param.name}`" for param in params if param.name) or "some parameters"
    span = code.at(params[0].site, "built here") if params else None
    span = span or code.at(run.optimizers[replication.fit].site)
    if replication.replaced:
        remedy = "wrap the model after its last parameter has been added, replaced or unfrozen"
        return "error", f"DDP does not average {names}", span, remedy
    if replication.scheme:
        remedy = "move them into the wrapped model, or wrap their own module in DDP too"
        return "warning", f"no DDP wrapper holds {names}", span, remedy
    model = run.models.get(params[0].model) if params else None
    remedy = "wrap the model in `DistributedDataParallel`, and train through the wrapper"
    why = "they started from different ones" if from_start else "nothing averages their gradients"
    return "warning", why, code.at(model.site, "built here") if model else span, remedy
