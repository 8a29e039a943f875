import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.search import binding
from gradsleuth.source.values import ingredients
from gradsleuth.trace.stacks import Tokens

# Fewer could match by chance in a small vocabulary.
MIN_LABELS = 64
# Where documents are packed, a few labels at their seams match nothing.
ALIGNED = 0.9
_LABELS = re.compile(r"labels?|targets?|y")
_SHIFT = re.compile(r"[\[ ]1:|\+ 1:|roll\(")


def _token_losses(run: Run) -> list[Tokens]:
    losses = (tokens for tokens in run.all(Tokens) if tokens.compared >= MIN_LABELS)
    return present(losses, "no loss was seen with a label for each input token")


@rule(
    "fact",
    subject=_token_losses,
    needs=("loss", "tokens"),
    harms=Harm.STALL,
    explains=("labels-misaligned",),
    live=True,
    mending=Mending(changes_loss=True, changes_data=True),
    advice=(Advice(TRAINER, at=("data_collator", "train_dataset")),),
    checklist="loss and target format",
)
def labels_shifted_twice(run: Run, code: Code) -> Iterator[Finding]:
    """The labels are shifted by one position, and then shifted again for the loss.

    A causal language model from Transformers shifts its labels itself, so it must be given
    `labels=input_ids`. Labels that a data set has already shifted teach it to predict the token
    after the next one. The loss falls as usual, and the text that it generates is garbled.

    The labels that reach the loss are compared with the input tokens by value. One shift, by
    either side, is right. Heads that predict further ahead on purpose are left alone.

    ```diff
    - loss = model(input_ids=ids[:, :-1], labels=ids[:, 1:]).loss
    + loss = model(input_ids=ids, labels=ids).loss
    ```
    """
    losses = _token_losses(run)
    if any(tokens.one_ahead >= ALIGNED * tokens.compared for tokens in losses):
        return
    for tokens in losses:
        if tokens.two_ahead < ALIGNED * tokens.compared or 2 * tokens.moved <= tokens.batches:
            continue
        inside = run.via(tokens.site)
        yield finding(
            "error",
            "the labels are shifted twice, so the model learns the token after the next",
            binding(code, _shifts_labels, "the labels are shifted here"),
            code.at(tokens.site, "the model shifts them again" if inside else "the loss gets them"),
            seen=(
                f"{percent(tokens.two_ahead / tokens.compared)} of {tokens.compared:,} labels in "
                "the loss were the input token two places on, not one"
            ),
            help=(
                "pass the input ids as `labels`, unshifted: the model shifts them itself"
                if inside
                else "shift once: either where the batch is made, or where the loss is computed"
            ),
            labels=tokens.compared,
        )


def _shifts_labels(name: str, value: ast.expr) -> bool:
    return bool(_LABELS.fullmatch(name) and _SHIFT.search(ast.unparse(value)))


@labels_shifted_twice.remedy
def _shift_once(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    description = "pass the input ids as the labels"
    for table in project.find(ast.Dict):
        own = {
            getattr(key, "value", None): value
            for key, value in zip(table.keys, table.values, strict=True)
        }
        if "input_ids" in own and "labels" in own:
            yield edit(description, Replace(own["labels"], tree.text(own["input_ids"])))
    for call in project.find(ast.Call):
        inputs, labels = tree.argument(call, 0, "input_ids"), tree.argument(call, None, "labels")
        if inputs is not None and labels is not None:
            yield edit(description, Replace(labels, tree.text(inputs)))
    for tokens in run.all(Tokens):
        yield edit("do not shift again for the loss", *_unshifted(project, tokens.site))


def _unshifted(project: Project, site: int) -> list[Replace]:
    """The scores without their `:-1`, and the labels without their `1:`."""
    call, changes = project.call(site), []
    for position, shift in enumerate((":-1", "1:")):
        parts = ingredients(project, tree.argument(call, position))
        for part in (p for p in parts if isinstance(p, ast.Subscript)):
            if shift in map(ast.unparse, getattr(part.slice, "elts", [part.slice])):
                changes.append(Replace(part, tree.text(part.value)))
                break
    return changes if len(changes) == 2 else []
