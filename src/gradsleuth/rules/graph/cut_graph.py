from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity, Span
from gradsleuth.phrases import count
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.names import layer_names
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code, labelled
from gradsleuth.trace.loop import Objective
from gradsleuth.trace.models import Param

NO_GRAD = "no_grad"
_NO_GRAPH = "does not require grad and does not have a grad_fn"
_NOT_THIS = "`requires_grad_()` on the loss would only hide the error"
_CUTS = {
    "detach": ("`detach`", "pass on the tensor itself, and detach only what you log or store"),
    "data": ("`.data`", "pass on the tensor itself, and not its `.data`"),
    "numpy": ("a round trip through NumPy", "do this computation with torch's own ops"),
    "tensor": ("`torch.tensor(...)`", "use the tensor as it is, or `torch.stack` for a list"),
    "item": ("`.item()`", "keep the value as a tensor, and use `.item()` only for logging"),
}


@rule("parameters", "dataflow")
def grad_disabled(run: Run, code: Code) -> Iterator[Finding]:
    """Weights that should learn run under `no_grad`, so no gradient reaches them.

    If the whole model does, backward raises. It turns silent when only a part does, when a penalty
    is added to the loss, or after `loss.requires_grad_()`.

    Silent on teachers and target networks. A loaded or already trained encoder is a note at most.
    """
    for (cut, site), params in _severed(run).items():
        if cut != NO_GRAD:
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
            help="take the training pass out from under `no_grad`"
            + (f"; {_NOT_THIS}" if _died(run) else ", or freeze what should not learn"),
            crashed=_died(run),
            parameters=[param.name for param in params[:8]],
        )


@rule("parameters", "dataflow")
def detached_graph(run: Run, code: Code) -> Iterator[Finding]:
    """The graph is cut between some weights and the loss.

    `detach`, `.data`, `.item()`, `torch.tensor(x)`, NumPy, `argmax` and comparisons all give a
    value with no history. The weights before the cut run in every forward pass and never learn.

    Silent on GANs, truncated BPTT and stop-gradient methods, where another path or another step
    reaches the weights. A loaded or already trained encoder is a note at most.
    """
    severed = _severed(run)
    for (cut, site), params in severed.items():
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
        idle = not param.reached and not param.changed and param.ran >= MIN_REPEATS
        if meant and (idle or (died and (param.cut or not param.reached))):
            severed[param.cut, param.cut_site].append(param)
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
