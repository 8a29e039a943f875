import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.experiment.results import at, experiments, failures, proven
from gradsleuth.rules.repairs.classes import method
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import After, Edit, Replace, edit
from gradsleuth.source.names import fresh
from gradsleuth.source.project import Project
from gradsleuth.source.values import parameters
from gradsleuth.trace.experiments import GradientCheck


@rule(
    "fact",
    subject=experiments(GradientCheck),
    needs=("experiments",),
    harms=Harm.TRAINING,
    checklist="gradients exist",
)
def wrong_gradient(run: Run, code: Code) -> Iterator[Finding]:
    """A custom backward is not the derivative of its forward.

    Autograd trusts whatever an `autograd.Function` returns, so every layer before it learns from
    wrong gradients. The loss often still falls, only less far. `diagnose` replays one real step in
    float64 and compares each custom function with finite differences. More than 0.3% off is wrong.

    Silent on gradient reversal, straight-through and surrogate gradients, a backward that returns
    None, `detach`, ReLU's kinks and dropout. A function that computes in numpy or in a kernel of
    its own cannot be checked.

    To fix it, derive the backward again and test it with `torch.autograd.gradcheck`. Or write the
    forward in plain torch operations, and let autograd differentiate it.

    ```diff
      def backward(ctx, grad):  # of x ** 2
          (x,) = ctx.saved_tensors
    -     return grad * x
    +     return grad * 2 * x
    ```
    """
    for check in failures(run, GradientCheck):
        for wrong in check.wrong:
            how = f"{percent(wrong.error)} off"
            if wrong.factor is not None:
                how = f"{figure(wrong.factor)} times the true one"
            found = finding(
                "error",
                f"`{wrong.name}.backward` returns a wrong gradient",
                _last_return(
                    code, at(code, wrong.backward, "this is not the forward's derivative")
                ),
                at(code, wrong.call, "it is applied here"),
                seen=f"against float64 finite differences, the gradient for argument "
                f"{wrong.argument + 1} of `apply` is {how}",
                help="derive it again and test it with `torch.autograd.gradcheck`, "
                "or compute the forward in plain torch and let autograd do the rest",
                fit=check.fit,
                function=wrong.name,
                argument=wrong.argument,
                error=wrong.error,
            )
            yield proven(found, "relative error of the gradient", wrong.error)


def _last_return(code: Code, definition: Span | None) -> Span | None:
    tree = code.module(definition.file) if definition else None
    if definition is None or tree is None:
        return definition
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef):
            continue
        # A function's code begins at its first decorator.
        begins = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        if begins == definition.line:
            last = node.body[-1]
            if isinstance(last, ast.Return):
                return span_of(definition.file, last, definition.label)
            return Span(definition.file, node.lineno, label=definition.label)
    return definition


@wrong_gradient.remedy
def _leave_it_to_autograd(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    owner = tree.enclosing(project.node(found.span), ast.ClassDef)
    forward = method(owner, "forward")
    if owner is None or forward is None:
        return
    applied = [
        node
        for node in project.find(ast.Attribute)
        if node.attr == "apply" and tree.last_name(node.value) == owner.name
    ]
    context, *names = ["ctx"] * bool(method(owner, "setup_context")) + parameters(forward)
    lines = [s for s in tree.body(forward) if context not in (n.id for n in tree.find(s, ast.Name))]
    plain = fresh(owner, re.sub(r"(?<!^)(?=[A-Z])", "_", owner.name).lower(), "plain_forward")
    source = "\n".join(tree.text(line) for line in lines).replace("\n", "\n    ")
    definition = f"\n\ndef {plain}({', '.join(names)}):\n    {source}"
    if all(tree.file_of(node) is tree.file_of(owner) for node in applied):
        uses = (Replace(node, plain) for node in applied)
        description = f"let autograd differentiate the forward of `{owner.name}`"
        yield edit(description, After(owner, definition), *uses)
