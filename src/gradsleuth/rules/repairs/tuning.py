"""Changes the learning rate, the weight decay and the clipping, wherever the script sets them."""

import ast
from collections.abc import Iterator, Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.names import rate_written
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.rules.repairs.loop import (
    CLIPPING,
    model_called,
    name_at,
    own_call,
    stepped,
    usual_cycle,
)
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Edit, Keyword, Replace, edit
from gradsleuth.source.names import full_name, spell, written
from gradsleuth.source.project import Project
from gradsleuth.source.settings import changes_to, declined, setting
from gradsleuth.source.values import key_of, origins
from gradsleuth.trace.experiments import RateSweep
from gradsleuth.trace.loop import Scheduler

# Where people start, for adaptive optimizers and for SGD.
USUAL_RATES = {True: 1e-3, False: 0.03}
# A smaller change than this would not mend a rate that is plainly wrong.
MIN_FACTOR = 2.5
# A decay up to this is usual under AdamW.
USUAL_DECOUPLED = 0.3
_ARGUMENTS = ("TrainingArguments", "Seq2SeqTrainingArguments", "SFTConfig")


def rate_edits(
    run: Run, project: Project, training: Training, factors: Sequence[float]
) -> Iterator[Edit]:
    """The sweep's best rate, the usual one, and then these multiples, which all point one way."""
    rate = training.peak_rate
    if not rate:
        yield from _by_hand(project, factors)
        return
    swept = [s.best for s in run.all(RateSweep) if s.best and s.fit == training.id]
    wanted = [*swept, USUAL_RATES[training.optimizer.adaptive], *(rate * f for f in factors)]
    tried = [rate]
    for new in (float(f"{value:.1g}") for value in wanted):
        is_new = all(max(new / old, old / new) >= MIN_FACTOR for old in tried)
        if is_new and (new > rate) == (factors[0] > 1):
            tried.append(new)
            if change := next(_rate_changes(run, project, training, new), None):
                yield edit(f"set the learning rate to {figure(new)}", change)


def _rate_changes(run: Run, project: Project, training: Training, new: float) -> Iterator[Change]:
    rate, built = training.peak_rate, _optimizer_call(project, training)
    if by_hand := rate_written(run, project, training):
        yield Replace(by_hand[1], f"{tree.atom(by_hand[1])} * {written(new / rate)}")
    bases = [s.base_lr for s in run.all(Scheduler) if s.fit == training.id]
    bases += [max(group.lr for group in training.optimizer.groups), rate]
    calls = [(call, 1, "max_lr") for call in project.calls("OneCycleLR")]
    calls += [(built, 1, "lr")] if built else []
    trainer = [(call, None, "learning_rate") for call in project.calls(*_ARGUMENTS)]
    unknown = []
    for call, position, name in [*calls, *trainer]:
        given, nodes = tree.argument(call, position, name), setting(project, call, position, name)
        names = () if given else (name,)
        for old in dict.fromkeys(bases):
            # Under a warm-up, the peak that was sampled lies a little below the literal.
            yield from changes_to(project, nodes, old, new, 0.05, names, call)
        if given is None and (call is not built or _is_constructor(project, call, training)):
            yield Keyword(call, name, written(new))
        elif given and any(isinstance(source, ast.BinOp) for source in origins(project, given)):
            yield Replace(given, f"{tree.atom(given)} * {written(new / rate)}")
        elif given is None or any(map(key_of, origins(project, given))):
            unknown.append(declined(project, [given] if given else [], *names))
    yield from unknown


def _is_constructor(project: Project, call: ast.Call, training: Training) -> bool:
    """A factory or a partial may have been given a rate elsewhere."""
    callees = [tree.last_name(source) for source in origins(project, call.func)]
    return training.optimizer.kind in (*callees, full_name(call.func).rpartition(".")[2])


def _optimizer_call(project: Project, training: Training) -> ast.Call | None:
    """None where a framework builds the optimizer."""
    call = project.call(training.optimizer.site)
    return call if call and (call.args or tree.argument(call, None, "params")) else None


def _by_hand(project: Project, factors: Sequence[float]) -> Iterator[Edit]:
    """The factor in `w -= rate * w.grad`."""
    literals = [
        (source, value)
        for product in project.find(ast.BinOp)
        for part, other in ((product.left, product.right), (product.right, product.left))
        if isinstance(product.op, ast.Mult) and ".grad" in tree.text(other)
        for source in origins(project, part)[::-1]
        if (value := tree.number(source))
    ]
    for factor in factors if literals else ():
        changes = (Replace(s, written(value * factor, s)) for s, value in dict(literals).items())
        yield edit(f"multiply the learning rate by {figure(factor)}", *changes)


def decay_edits(project: Project, training: Training, old: float) -> Iterator[Edit]:
    calls = [*filter(None, [_optimizer_call(project, training)]), *project.calls(*_ARGUMENTS)]
    nodes = [node for call in calls for node in setting(project, call, None, "weight_decay")]
    spelt = any(tree.argument(call, None, "weight_decay") for call in calls)
    names = () if spelt else ("weight_decay",)
    decoupled = any(group.decoupled for group in training.optimizer.groups)
    if calls and tree.called(calls[0]) == "Adam" and not decoupled and old <= USUAL_DECOUPLED:
        yield edit("decouple the decay, with AdamW", renamed(calls[0], "torch.optim.AdamW"))
    for new in (0.01 if decoupled else 1e-4, 0.0):
        if new < old and (
            change := next(
                changes_to(project, nodes, old, new, names=names, call=next(iter(calls), None)),
                None,
            )
        ):
            yield edit(f"set the weight decay to {figure(new)}", change)


def clipping_edits(run: Run, project: Project, training: Training) -> Iterator[Edit]:
    description = "clip the gradients' norm to 1"
    step = own_call(project, usual_cycle(run, training).site, "step")
    for clip in project.calls(*CLIPPING):
        if (limit := tree.argument(clip, 1, "max_norm", "clip_value")) is not None:
            literals = [source for source in origins(project, limit) if tree.number(source)]
            yield edit(description, Replace(literals[0] if len(literals) == 1 else limit, "1.0"))
            return
    if step is None:
        for call in project.calls(*_ARGUMENTS):
            yield edit(description, Keyword(call, "max_grad_norm", "1.0"))
        for call in project.calls("Trainer") if not project.calls(*_ARGUMENTS) else ():
            yield edit(description, Keyword(call, "gradient_clip_val", "1.0"))
        return
    optimizer, weights = tree.text(stepped(step)), _weights(run, project, training, step)
    weights = weights or f'[p for group in {optimizer}.param_groups for p in group["params"]]'
    code = f"{spell(step, 'torch.nn.utils.clip_grad_norm_')}({weights}, 1.0)"
    if (scaler := tree.receiver(step)) and scaler is not stepped(step):
        code = f"{tree.text(scaler)}.unscale_({optimizer})\n{code}"
    yield edit(description, Before(step, code))


def _weights(run: Run, project: Project, training: Training, step: ast.Call) -> str | None:
    models = {param.model for param in training.params}
    if len(models) != 1 or (model := run.models.get(models.pop())) is None:
        return None
    name = name_at(project, step, model_called(project.call(model.call_site)))
    return name and f"{name}.parameters()"
