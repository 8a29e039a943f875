import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import size
from gradsleuth.rules.repairs.loop import BACKWARD, differentiated
from gradsleuth.rules.rule import Mending, NotChecked, finding, rule
from gradsleuth.rules.subjects import observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Decorate, Edit, Replace, Wrap, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Pass, Retained
from gradsleuth.trace.models import Model

# The variables of a loop hold on to one or two graphs by themselves.
MIN_UNUSED = 8
# A graph that backward has emptied holds about 10 KB, so it takes many to be worth a note.
MIN_SPENT = 40
# A pile that does not grow with the training does no harm below this size.
LARGE_BYTES = 32e6


def _many_passes(run: Run) -> list[Model]:
    unused = sum(seen.count for seen in run.events(Pass))
    if run.steps < MIN_SPENT and unused < MIN_UNUSED:
        raise NotChecked("there were too few forward passes for graphs to pile up")
    return observed(run.models.values(), "no model was seen")


@rule("fact", subject=_many_passes, needs=("graphs",), mending=Mending(measure="memory"), charts=())
def graph_retained(run: Run, code: Code) -> Iterator[Finding]:
    """Losses or outputs are kept together with their autograd graphs.

    A graph that no backward went through holds every activation of its forward pass, so validation
    without `no_grad` that keeps its losses fills the memory. After backward a graph holds little,
    and keeping those is only a note. So is a small pile that is let go again and again, or that
    forms after the training.

    Silent on detached losses, on graphs that a later backward uses, and on recurrent state.

    ```diff
    - losses.append(criterion(model(x), y))
    + losses.append(criterion(model(x), y).item())
    ```
    """
    for pile in run.all(Retained):
        forward = code.at(pile.site, "this builds a graph")
        if pile.unused >= MIN_UNUSED and not pile.ever_used and run.steps:
            held = pile.unused * pile.bytes_each
            passes = (s for s in run.events(Pass) if s.event.site == pile.site and s.event.grad)
            is_let_go = sum(seen.count for seen in passes) >= 2 * pile.unused
            bounded = is_let_go or pile.step >= run.steps
            yield finding(
                "note" if bounded and held < LARGE_BYTES else "warning",
                "graphs that no backward will use pile up in memory",
                forward,
                seen=f"at least {pile.unused:,} graphs from this line were alive at once, "
                f"holding {size(held)} of activations",
                help="run this under `torch.no_grad()`, or keep `.item()` of the loss, "
                "not the tensor",
                step=pile.step,
                graphs=pile.unused,
                bytes=held,
            )
        elif pile.spent >= MIN_SPENT:
            yield finding(
                "note",
                "training losses are kept together with their graphs",
                code.at(pile.loss_site, "this tensor outlives its step") or forward,
                seen=f"the graphs of {pile.spent:,} steps were alive at once; "
                "backward has freed their activations, but not their nodes",
                help="keep `.item()` or `.detach()` of the loss, not the tensor",
                step=pile.spent,
                graphs=pile.spent,
            )


@graph_retained.minor_remedy
def _let_go(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for pile in run.all(Retained):
        stack = project.call_stack(pile.site)
        if "bytes" in found.evidence and project.node(found.span) in stack[:1]:
            yield from _without_grad(stack)
        elif "bytes" not in found.evidence:
            yield from _keep_numbers(project)


def _without_grad(stack: list[ast.AST]) -> Iterator[Edit]:
    for node in stack:
        switch, function = f"{spell(node, 'torch.no_grad')}()", tree.scope(node)
        if isinstance(function, ast.FunctionDef) and not tree.calls(function, *BACKWARD):
            if function.name != "forward":
                yield edit(f"run `{function.name}` under `no_grad`", Decorate(function, switch))
            continue
        passive = [loop for loop in tree.loops(node) if not tree.calls(loop, *BACKWARD)]
        yield edit("evaluate under `no_grad`", Wrap([node, *passive][-1], f"with {switch}:"))


def _keep_numbers(project: Project) -> Iterator[Edit]:
    losses = [differentiated(call) for call in project.calls(*BACKWARD)]
    names = {name.id for loss in losses for name in tree.find(loss, ast.Name)}
    kept = [call.args[0] for call in project.calls("append") if call.args]
    kept += [line.value for line in project.find(ast.AugAssign)]
    tensors = [
        name
        for value in kept
        for name in tree.find(value, ast.Name)
        if name.id in names
        and not isinstance(tree.parent(name), ast.Attribute)
        and tree.last_name(getattr(tree.statement(name), "target", None)) not in names
    ]
    for method in ("detach", "item"):
        changes = (Replace(name, f"{name.id}.{method}()") for name in tensors)
        yield edit(f"keep `.{method}()` of the loss", *changes)
