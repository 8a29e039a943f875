import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.evidence import moment, which_rows
from gradsleuth.rules.repairs.activations import operand
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import clipping_edits
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import losses_read
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Keyword, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.loop import NonFinite

_REMEDIES = {
    "log": "keep its input above 0, with `clamp(min=eps)` or `log_softmax`",
    "sqrt": "add a small `eps` inside the root, since its slope at 0 is infinite",
    "pow": "keep its base above 0, with a small `eps`",
    "std": "add a small `eps` to the variance before taking the root",
    "div": "keep the divisor away from 0, with a small `eps`",
    "exp": "clamp its input, or stay in log space with `logsumexp`",
    "softmax": "make sure that no row is masked out entirely",
    "acos": "clamp its input to just inside [-1, 1]",
    "asin": "clamp its input to just inside [-1, 1]",
}
# Small beside any real value, and still above zero in float16.
GUARD = "1e-6"
# Adam's second moment underflows in float16 unless `eps` is about this large.
HALF_EPS = ("1e-4", "1e-3")


@rule(
    "mechanism",
    subject=losses_read,
    needs=("non-finite",),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("dead-units", "saturated-units"),
    live=True,
    advice=(
        Advice(
            TRAINER,
            "{}; Trainer's log leaves such steps out unless `logging_nan_inf_filter=False`",
            always=True,
        ),
    ),
    checklist="gradient sizes",
)
def non_finite(run: Run, code: Code) -> Iterator[Finding]:
    """A NaN or an infinity reaches the loss or the weights.

    The finding names the step and the batch, and the op that first made it: in the forward pass, in
    the loss, in backward, or in the optimizer's step. On an accelerator the loss is read late, so
    `run` may only date it. `gradsleuth diagnose` then runs again to find the op.

    Silent on minus infinity in masks, and on overflows that GradScaler skips.

    ```diff
    - distance = (a - b).square().sum(1).sqrt()
    + distance = ((a - b).square().sum(1) + 1e-8).sqrt()
    ```
    """
    for event in run.all(NonFinite):
        training = run.training(event.fit)
        if event.phase == "data" or (training is not None and training.is_range_test):
            continue
        value = "NaN" if event.value == "nan" else "Inf"
        message, label, remedy = _account(run, event, value)
        training = training or run.main_training
        built = training.optimizer.site if training and event.phase == "step" else 0
        rows = which_rows(event.rows, event.items)
        yield finding(
            "error",
            message,
            code.at(event.site, label),
            code.at(built, "the optimizer is set up here"),
            seen=f"it first appeared at {moment(event.step, event.batch)}{rows and f', in {rows}'}",
            help=remedy,
            step=event.step,
            fit=event.fit or None,
            phase=event.phase,
            op=event.op,
            batch=event.batch,
            rows=list(event.rows),
            items=list(event.items),
        )


def _account(run: Run, event: NonFinite, value: str) -> tuple[str, str, str]:
    """The headline, the label and the remedy."""
    if event.phase == "step":
        weight = run.params.get(event.param)
        remedy = "lower the learning rate, or clip the gradients"
        if weight is not None and weight.dtype == "float16":
            remedy = (
                "keep the weights in float32 and use autocast; "
                "in float16, small squares and an `eps` of 1e-8 round to zero"
            )
        name = f"`{weight.name}`" if weight and weight.name else "a weight"
        return (
            f"{event.op}'s step makes {name} {value}",
            "the gradients were still finite here",
            remedy,
        )
    if not event.op:
        what = "the gradients become" if event.phase == "backward" else "the loss becomes"
        return f"{what} {value}", "it was noticed here", "run `gradsleuth diagnose` to find the op"
    remedy = _REMEDIES.get(
        event.op.removeprefix("true"), f"keep the input of `{event.op}` in range"
    )
    if event.phase == "backward":
        return (
            f"the gradient of `{event.op}` is {value}",
            "its result is finite, but not its slope",
            remedy,
        )
    return f"`{event.op}` makes the loss {value}", "the first value that is not finite", remedy


@non_finite.remedy
def _keep_in_range(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    node, training = project.node(found.span), training_of(run, found)
    if found.evidence["phase"] == "step" and training is not None:
        built = project.call(training.optimizer.site)
        is_half = any(param.dtype == "float16" for param in training.params)
        for eps in HALF_EPS if is_half else ("1e-8",):
            if built is not None and training.optimizer.adaptive:
                yield edit(f"give the optimizer `eps={eps}`", Keyword(built, "eps", eps))
    elif node is not None:
        yield from _guarded(project, node, found.evidence["op"])
    if training is not None:
        yield from clipping_edits(run, project, training)


def _is_raw_output(project: Project, value: ast.expr) -> bool:
    called = (call.func for call in origins(project, value) if isinstance(call, ast.Call))
    return any(tree.called(made) == "Linear" for f in called for made in origins(project, f))


def _guarded(project: Project, node: ast.AST, op: str) -> Iterator[Edit]:
    value = operand(node) if isinstance(node, ast.Call) else None
    bounds = f"min={GUARD}"
    if isinstance(node, ast.BinOp):
        value = node.right if isinstance(node.op, ast.Div) else node.left
    if op in ("acos", "asin"):
        bounds = f"-1 + {GUARD}, 1 - {GUARD}"
    elif op == "exp":
        bounds = "max=20"
    elif not any(name in op for name in ("log", "sqrt", "pow", "div")):
        return
    if op == "log" and isinstance(value, ast.Call) and tree.called(value) == "softmax":
        stable = tree.text(value).replace("softmax(", "log_softmax(", 1)
        yield edit("use `log_softmax`", Replace(node, stable))
    if value is not None and op in ("log", "sqrt") and _is_raw_output(project, value):
        # A clamp would give no gradient to the outputs that are below zero.
        positive = f"{spell(value, 'torch.nn.functional.softplus')}({tree.text(value)})"
        yield edit(f"make the input of `{op}` positive", Replace(value, positive))
    if value is not None:
        change = Replace(value, f"{tree.atom(value)}.clamp({bounds})")
        yield edit(f"keep the input of `{op}` in range", change)
