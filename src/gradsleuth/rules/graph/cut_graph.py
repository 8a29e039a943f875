import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity, Span
from gradsleuth.messages.phrases import count
from gradsleuth.rules.names import layer_names
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.rules.repairs.cuts import rejoinings
from gradsleuth.rules.repairs.loop import BACKWARD, differentiated, loops_around
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, weights
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import Before, Change, Edit, Keyword, Remove, Replace, Unwrap, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import ingredients, returned
from gradsleuth.trace.loop import ConstantTerm, Objective
from gradsleuth.trace.models import Param

NO_GRAD, DERIVATIVE = "no_grad", "autograd.grad"
_NO_GRAPH = "does not require grad and does not have a grad_fn"
_NOT_THIS = "`requires_grad_()` on the loss would only hide the error"
_CUTS = {
    "detach": ("`detach`", "pass on the tensor itself, and detach only what you log or store"),
    "data": ("`.data`", "pass on the tensor itself, and not its `.data`"),
    "numpy": ("a round trip through NumPy", "do this computation with torch's own ops"),
    "tensor": ("`torch.tensor(...)`", "use the tensor as it is, or `torch.stack` for a list"),
    "sample": ("`sample()`", "draw with `rsample()`, which lets the gradient through"),
    "item": ("`.item()`", "keep the value as a tensor, and use `.item()` only for logging"),
}


@rule(
    "fact",
    subject=weights,
    needs=("parameters", "dataflow"),
    explains=("detached-graph",),
    charts=("gradients", "loss"),
    checklist="gradients exist",
)
def grad_disabled(run: Run, code: Code) -> Iterator[Finding]:
    """Weights that should learn run under `no_grad`, so no gradient reaches them.

    If the whole model does, backward raises. It turns silent when only a part does, when a penalty
    is added to the loss, or after `loss.requires_grad_()`.

    Silent on teachers and target networks. A loaded or already trained encoder is a note at most.

    ```diff
    - with torch.no_grad():
    -     features = encoder(x)
    + features = encoder(x)
      criterion(head(features), y).backward()
    ```
    """
    for (cut, site), params in _severed(run).items():
        if cut != NO_GRAD or _samples(code, site):
            continue
        layers = layer_names(run, code, params)
        switch = labelled(code.no_grad_around(site), "grad is switched off here")
        yield finding(
            _severity(run, params),
            f"no gradient reaches {layers}: the forward pass runs with grad switched off",
            switch,
            *(labelled(s, "so this builds no graph") for s in list(code.stack(site))[:1]),
            _backward(run, code),
            seen=_seen(run, params),
            help="run the training pass with grad switched on"
            + (f"; {_NOT_THIS}" if _died(run) else ", or freeze what should not learn"),
            crashed=_died(run),
            parameters=[param.name for param in params[:8]],
        )


@rule(
    "fact",
    subject=weights,
    needs=("parameters", "dataflow", "constant terms"),
    explains=("step-without-gradients", "input-ignored"),
    charts=("gradients", "loss"),
    checklist="gradients exist",
)
def detached_graph(run: Run, code: Code) -> Iterator[Finding]:
    """The graph is cut between some weights and the loss.

    `detach`, `.data`, `.item()`, `torch.tensor(x)`, NumPy, `argmax` and comparisons all give a
    value with no history. The weights before the cut run in every forward pass and never learn.
    `torch.autograd.grad` without `create_graph=True` does the same to a gradient penalty, or to the
    residual of a differential equation, and a threshold or `.item()` to one term of a sum.

    Silent on GANs, truncated BPTT and stop-gradient methods, where another path or another step
    reaches the weights, and on a gradient that serves as an attack, a weight or a target. A loaded
    or already trained encoder is a note at most.

    ```diff
    - features = torch.tensor(encoder(x))
    + features = encoder(x)
      criterion(head(features), y).backward()
    ```
    """
    severed = _severed(run)
    if not any(cut for cut, _ in severed):
        yield from _constant_terms(run, code)
    for (cut, site), params in severed.items():
        cut = "sample" if _samples(code, site) and cut == NO_GRAD else cut
        if cut == NO_GRAD or not (cut or _nothing_learns(run)):
            continue
        layers = layer_names(run, code, params)
        means, remedy = _CUTS.get(
            cut, (f"`{cut}`", "give the loss the model's continuous output, such as its logits")
        )
        if not cut:
            means, remedy = "a new tensor", "compute the loss from the model's output itself"
        yield finding(
            _severity(run, params),
            f"no gradient reaches {layers}: {means} cuts the graph",
            code.at(site, "the value loses its history here"),
            _backward(run, code),
            seen=_seen(run, params),
            help=f"{remedy}; {_NOT_THIS}" if _died(run) else remedy,
            crashed=_died(run),
            cut=cut,
            parameters=[param.name for param in params[:8]],
        )
    if run.crash is not None and _died(run) and not severed:
        frozen = run.params and not any(param.trainable for param in run.params.values())
        yield finding(
            "error",
            "the loss has no graph" + (", because every weight is frozen" if frozen else ""),
            code.at(run.crash.site, "there is nothing to differentiate"),
            seen="backward raised on a tensor that depends on no trainable weight",
            help="leave `requires_grad` on for the weights that should learn"
            if frozen
            else f"compute the loss from the weights with torch's own ops; {_NOT_THIS}",
            step=run.crash.step,
            crashed=True,
        )


def _constant_terms(run: Run, code: Code) -> Iterator[Finding]:
    for seen in (seen for seen in run.events(ConstantTerm) if seen.count >= MIN_REPEATS):
        term, op = seen.event, seen.event.op
        _, remedy = _CUTS.get(op, ("", "compute it from the model's continuous output"))
        remedy = remedy if op else "pass `create_graph=True`"
        yield finding(
            "warning",
            f"a {'term' if op else 'derivative'} in the loss has no graph, "
            "so nothing is learnt from it",
            code.at(term.site, "this has no gradient" if op else "the result is a constant"),
            code.at(term.backward_site, "so this cannot reach the weights through it"),
            seen=f"it was added into the loss on {seen.count} closely watched steps",
            help=f"{remedy}; if it is meant as a constant, `detach()` it",
            step=seen.first,
            cut=op or DERIVATIVE,
        )


def _samples(code: Code, site: int) -> bool:
    """A distribution's `sample` switches grad off by itself."""
    return bool(code.method(code.at(site)) == "sample" and code.no_grad_around(site) is None)


def _died(run: Run) -> bool:
    return run.crash is not None and _NO_GRAPH in run.crash.message


def _nothing_learns(run: Run) -> bool:
    return not any(param.reached for param in run.params.values() if param.model)


def _severed(run: Run) -> dict[tuple[str, int], list[Param]]:
    """Weights that ran and were meant to learn, by the cut behind which they stand."""
    died, severed = _died(run), defaultdict(list)
    for param in run.params.values():
        if not param.trainable or not param.ran:
            continue
        meant = param.id in run.holders or _nothing_learns(run)
        # A penalty on the weights changes them, even though they learn nothing.
        still = not param.changed or (bool(param.cut) and _nothing_learns(run))
        idle = not param.reached and still and param.ran >= MIN_REPEATS
        if meant and (idle or (died and (param.cut or not param.reached))):
            severed[param.cut, param.cut_site].append(param)
    # Grad may be switched off at a step that was not watched closely.
    if died and not severed and run.crash is not None and run.crash.no_grad:
        own = [p for p in run.params.values() if p.model == run.crash.model and p.trainable]
        return {(NO_GRAD, run.crash.call_site): own} if own else {}
    return severed


def _severity(run: Run, params: list[Param]) -> Severity:
    on_purpose = all(param.pretrained for param in params) and not _nothing_learns(run)
    return "note" if on_purpose and not _died(run) else "error"


def _backward(run: Run, code: Code) -> Span | None:
    sites = [seen.event.site for seen in run.events(Objective)]
    site = run.crash.site if run.crash else sites[0] if len(set(sites)) == 1 else 0
    return code.at(site, "and this cannot reach them")


def _seen(run: Run, params: list[Param]) -> str:
    if _died(run):
        return "backward raised, because the loss depends on no weight through a graph"
    return (
        f"{count(len(params), 'trainable tensor')} ran in the forward pass, "
        f"and got no gradient in {count(run.steps or run.progress.backwards, 'step')}"
    )


@grad_disabled.remedy
def _switch_grad_on(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    description, hiding = "take the training pass out from under `no_grad`", _hiding(project)
    for site in dict.fromkeys(site for cut, site in _severed(run) if cut == NO_GRAD):
        switch = project.node(project.no_grad_around(site))
        holder = tree.statement(switch) if switch else None
        if switch is not None and isinstance(holder, ast.With):
            change = Unwrap(holder) if len(holder.items) == 1 else Remove(switch)
            yield edit(description, change, *hiding)
        elif switch is not None and isinstance(holder, ast.FunctionDef):
            for call in project.call_stack(site):
                owner = tree.receiver(call)
                if owner and tree.called(call) == holder.name and _only_forwards(holder):
                    assert isinstance(call, ast.Call)
                    direct = Replace(call.func, tree.text(owner))
                    yield edit(f"call the model itself, not `{holder.name}`", direct, *hiding)
            yield edit(description, Remove(switch), *hiding)
        elif loops := loops_around(project, site):
            code = f"{spell(loops[0], 'torch.set_grad_enabled')}(True)"
            yield edit("switch grad on again before training", Before(loops[0], code), *hiding)


def _only_forwards(function: ast.FunctionDef) -> bool:
    values = returned(function)
    return bool(values) and all(tree.called(value) in ("self", "forward") for value in values)


def _hiding(project: Project) -> list[Change]:
    """Removes each `loss.requires_grad_()`, which only hid the error."""
    losses = [differentiated(call) for call in project.calls(*BACKWARD)]
    flags = [call.func for call in project.calls("requires_grad_") if tree.stands_alone(call)]
    flags += [
        flag
        for flag in project.find(ast.Attribute)
        if flag.attr == "requires_grad" and isinstance(flag.ctx, ast.Store)
    ]
    return [
        Remove(tree.statement(flag))
        for flag in flags
        if any(tree.same(getattr(flag, "value", None), loss) for loss in losses)
    ]


@detached_graph.remedy
def _keep_the_graph(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cut, hiding = project.node(found.span), _hiding(project)
    if isinstance(cut, ast.Call) and found.evidence.get("cut") == DERIVATIVE:
        yield edit("pass `create_graph=True`", Keyword(cut, "create_graph", "True"))
        return
    losses = [differentiated(call) for call in project.calls(*BACKWARD)]
    parts = [part for loss in losses for part in ingredients(project, loss)]
    description = "pass on the tensor itself, with its history"
    if isinstance(cut, ast.Call) and tree.called(cut) == "sample":
        yield edit("draw with `rsample`, which keeps the graph", renamed(cut, "rsample"), *hiding)
    if isinstance(cut, ast.Compare) and tree.called(cut.left) in ("sigmoid", "softmax"):
        yield edit("use the probabilities, without a threshold", Replace(cut, tree.text(cut.left)))
    for changes in rejoinings(project, cut, parts):
        yield edit(description, *changes, *hiding)
