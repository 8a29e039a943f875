import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import count
from gradsleuth.rules.graph.not_in_optimizer import left_out
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import present, weights
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Param, Stray
from gradsleuth.trace.process import Operand

_LISTS, _DICTS = (ast.List, ast.ListComp, ast.Tuple), (ast.Dict, ast.DictComp)


def _module_weights(run: Run) -> list[Param]:
    return present((param for param in weights(run) if param.model), "no model was seen")


@rule(
    "fact",
    subject=_module_weights,
    needs=("parameters", "crashes"),
    explains=("parameter-not-in-optimizer", "device-mismatch"),
    checklist="optimizer's parameters",
)
def unregistered_tensor(run: Run, code: Code) -> Iterator[Finding]:
    """A plain attribute holds a tensor that should be a parameter or a buffer.

    torch does not know of it: `parameters()` and `state_dict()` leave it out, and `.to()` leaves it
    behind. The rule fires when it gets gradients and never learns, or when the script dies because
    it has another device or dtype than the model.

    Silent on constants that do no harm, and on tensors that are given to the optimizer by hand.

    ```diff
    - self.scale = torch.ones(64, requires_grad=True)
    + self.scale = nn.Parameter(torch.ones(64))
    ```
    """
    for stray in _untrained(run, "parameters"):
        yield _never_trained(run, code, stray, "`nn.Parameter`, or `nn.ParameterList` for several")
    for operand in _left_behind(run, "attribute"):
        name = operand.name.rpartition(".")[2]
        yield _crash(
            run, code, operand, f'use `self.register_buffer("{name}", ...)`, or `nn.Parameter`'
        )


@rule(
    "fact",
    subject=_module_weights,
    needs=("parameters", "crashes"),
    explains=("parameter-not-in-optimizer", "device-mismatch"),
    checklist="optimizer's parameters",
)
def unregistered_module(run: Run, code: Code) -> Iterator[Finding]:
    """A plain list or dict holds layers, so they are not part of the model.

    They run, but `parameters()` leaves them out, so they keep their random weights. Checkpoints,
    `.to()` and `eval()` pass them by as well.

    Silent on layers that are also registered, or that are given to the optimizer by hand.

    ```diff
    - self.blocks = [Block() for _ in range(4)]
    + self.blocks = nn.ModuleList(Block() for _ in range(4))
    ```
    """
    remedy = "`nn.ModuleList` or `nn.ModuleDict`"
    for stray in _untrained(run, "modules"):
        yield _never_trained(run, code, stray, remedy)
    for operand in _left_behind(run, "listed"):
        yield _crash(run, code, operand, f"wrap the layers in {remedy}")


def _untrained(run: Run, kind: str) -> Iterator[Stray]:
    idle = {param.id: param for param in left_out(run) if not param.pretrained}
    for model in run.models.values():
        for stray in model.strays:
            # A registered parameter keeps its own name, whatever else refers to it.
            own = (idle[i] for i in stray.params if i in idle)
            if stray.kind == kind and any(param.name == stray.attribute for param in own):
                yield stray


def _assignment(code: Code, site: int, path: str, label: str) -> Span | None:
    return code.attribute_assignment(code.at(site, label), path.rpartition(".")[2])


def _never_trained(run: Run, code: Code, stray: Stray, container: str) -> Finding:
    return finding(
        "error",
        f"`{stray.attribute}` is not registered with `{stray.owner}`, so it is never trained",
        _assignment(code, stray.site, stray.attribute, "`parameters()` does not see this"),
        seen=f"its {count(len(stray.params), 'tensor')} got gradients, "
        f"and did not change in {count(run.steps, 'step')}",
        help=f"wrap it in {container}",
        attribute=stray.attribute,
    )


def _left_behind(run: Run, role: str) -> list[Operand]:
    crash = run.crash
    operands = crash.operands if crash is not None and crash.phase == "forward" else ()
    weights = [o for o in operands if o.role == "parameter"]
    # The input is the likelier culprit if it does not match the weights either.
    if not weights or any(o.role == "input" and o.differs_from(weights) for o in operands):
        return []
    return [o for o in operands if o.role == role and o.differs_from(weights)][:1]


def _crash(run: Run, code: Code, operand: Operand, remedy: str) -> Finding:
    assert run.crash is not None
    weight = next(o for o in run.crash.operands if o.role == "parameter")
    return finding(
        "error",
        f"`{operand.name}` was left behind when the model was moved",
        _assignment(
            code, operand.site, operand.name, "a plain attribute does not move with the model"
        ),
        code.at(run.crash.site, "so this raised"),
        seen=f"it is {operand.dtype} on {operand.device}, "
        f"and the model's weights are {weight.dtype} on {weight.device}",
        help=remedy,
        step=run.crash.step,
        crashed=True,
        attribute=operand.name,
    )


@unregistered_tensor.remedy
def _register_tensor(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    line = project.node(found.span)
    if not isinstance(line, ast.Assign | ast.AnnAssign) or line.value is None:
        return
    name, value = tree.last_name(tree.target(line)), line.value
    if isinstance(value, _LISTS + _DICTS):
        yield _in_container(value, "Parameter")
    elif tree.called(tree.receiver(value)) == "Parameter" and isinstance(value, ast.Call):
        # `.to()` on a parameter gives a plain tensor.
        yield edit(
            f"keep `{name}` a parameter", Replace(value, tree.text(tree.receiver(value) or value))
        )
    elif found.evidence.get("crashed") and "requires_grad" not in tree.text(value):
        code = f'self.register_buffer("{name}", {tree.text(value)})'
        yield edit(f"register `{name}` as a buffer", Replace(line, code))
    else:
        plain = re.sub(r", requires_grad=True|\.requires_grad_\((True)?\)", "", tree.text(value))
        code = f"{spell(line, 'torch.nn.Parameter')}({plain})"
        yield edit(f"make `{name}` an `nn.Parameter`", Replace(value, code))


@unregistered_module.remedy
def _register_modules(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    line = project.node(found.span)
    if isinstance(line, ast.Assign | ast.AnnAssign) and line.value is not None:
        yield _in_container(line.value, "Module")


def _in_container(value: ast.expr, kind: str) -> Edit:
    name = kind + ("Dict" if isinstance(value, _DICTS) or tree.called(value) == "dict" else "List")
    content = tree.atom(value) if isinstance(value, ast.Tuple) else tree.text(value)
    content = "" if content in ("[]", "{}", "list()", "dict()") else content
    code = f"{spell(value, f'torch.nn.{name}')}({content})"
    return edit(f"hold them in an `nn.{name}`", Replace(value, code))
