import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.experiment.results import at, experiments, failures, proven
from gradsleuth.rules.repairs.activations import along, operand
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Keyword, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins, parameters
from gradsleuth.trace.experiments import Dependence


@rule(
    "fact",
    subject=experiments(Dependence, "future-leak"),
    needs=("experiments",),
    mending=Mending(flatters=True, changes_loss=True),
    checklist="outputs and shapes",
)
def future_leak(run: Run, code: Code) -> Iterator[Finding]:
    """The model is trained to predict the next element, and can see it.

    Training and validation losses look excellent, and generation is nonsense. The usual causes are
    a missing or shifted causal mask, a softmax over the queries, centred padding in a convolution
    and a bidirectional layer. `diagnose` notices that the targets are an input shifted by one,
    changes later positions, and sees whether earlier outputs move.

    Silent on bidirectional encoders, whose targets are not shifted inputs, on a prompt that has no
    targets of its own, and on sequence autoencoders.

    To fix it, make the operation at the line shown look only backwards.

    ```diff
    - y = F.scaled_dot_product_attention(q, k, v)
    + y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    ```
    """
    for test in failures(run, Dependence, lambda test: test.test == "future-leak"):
        found = finding(
            "warning",
            "the model can see the later positions that it is trained to predict",
            _shifted_mask(code),
            at(code, test.place, "later positions first reach earlier ones here"),
            at(code, test.call, "the targets are this input, shifted by one"),
            seen=f"changing later positions of `{test.input}` moved earlier outputs by "
            f"{figure(test.effect)} times their spread, so the loss is better than the model",
            help="let each position read only earlier ones: mask attention causally, normalise "
            "over the keys (`dim=-1`), and pad convolutions on the left",
            fit=test.fit,
            input=test.input,
            operation=test.operation,
            effect=test.effect,
        )
        yield proven(found, "movement of earlier outputs, over their spread", test.effect)


def _off_diagonal(code: Code) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Triangular masks that take in later positions, with the argument that makes them."""
    for mask in code.calls("tril", "triu"):
        shift = tree.argument(mask, 1 - (operand(mask) not in mask.args), "diagonal")
        if shift is not None and (tree.number(shift) or 0) > (tree.called(mask) == "triu"):
            yield mask, shift


def _shifted_mask(code: Code) -> Span | None:
    label = "this mask leaves later positions open"
    return next((span_of(tree.file_of(m).path, m, label) for m, _ in _off_diagonal(code)), None)


@future_leak.remedy
def _look_only_backwards(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for mask, shift in _off_diagonal(project):
        diagonal = "0" if tree.called(mask) == "tril" else "1"
        yield edit("put the causal mask on the diagonal", Replace(shift, diagonal))
    call = project.call(found.span)
    yield edit("normalise over the keys, with `dim=-1`", *along(call, -1))
    if call is not None and tree.called(call) == "scaled_dot_product_attention":
        yield edit("pass `is_causal=True`", Keyword(call, "is_causal", "True"))
    if call is not None:
        yield from _masked(project, call)


_MASK_ARGUMENTS = {"TransformerEncoderLayer": "src_mask", "TransformerEncoder": "mask"}


def _masked(project: Project, call: ast.Call) -> Iterator[Edit]:
    function = tree.enclosing(call, ast.FunctionDef)
    inputs = parameters(function)[1:] if function else []
    for kind in map(tree.called, origins(project, call.func)):
        if kind in _MASK_ARGUMENTS and inputs:
            make = spell(call, "torch.nn.Transformer.generate_square_subsequent_mask")
            mask = f"{make}({inputs[0]}.shape[1], {inputs[0]}.device)"
            yield edit("give attention a causal mask", Keyword(call, _MASK_ARGUMENTS[kind], mask))
