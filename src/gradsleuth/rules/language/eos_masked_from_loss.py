import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.repairs import end_token
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.source.search import binding
from gradsleuth.trace.stacks import Endings, Tokens

MIN_ENDINGS = 16
# With nothing to name the end token, it must be the one that nearly every text ends in.
NEARLY_ALL = 0.9
_PAD = re.compile(r"(?i)pad(_tok(en)?)?(_id|_idx|_index)?")
_END = re.compile(r"(?i)(^|[^a-z])(eos|eot|end)([^a-z]|$)")


def _padded_texts(run: Run) -> list[Tokens]:
    losses = (tokens for tokens in run.all(Tokens) if 2 * tokens.one_ahead > tokens.compared)
    found = present(losses, "no loss was seen that predicts the next token")
    return present((tokens for tokens in found if tokens.endings), "no text was seen to be padded")


@rule(
    "fact",
    subject=_padded_texts,
    needs=("loss", "tokens"),
    mending=Mending(changes_loss=True, measure="endings"),
    advice=(Advice(TRAINER, at=("data_collator", "train_dataset")),),
    checklist="loss and target format",
)
def eos_masked_from_loss(run: Run, code: Code) -> Iterator[Finding]:
    """The end token closes the texts but is never a label, so the model cannot learn to stop.

    The usual cause is `tokenizer.pad_token = tokenizer.eos_token` with a collator that masks
    labels by the id of the pad token: it masks the real end of each text along with the padding.

    The end token is the one that the model's config or a constant of the script names, or else the
    one that the attention mask shows every text to end in. If it serves only as padding, this is a
    note. Packed text with no end token is left alone. `diagnose` judges the remedy by how often the
    model then predicts the end of a text.

    ```diff
      tokenizer.pad_token = tokenizer.eos_token
    - labels[input_ids == tokenizer.pad_token_id] = -100
    + labels[attention_mask == 0] = -100
    ```
    """
    for tokens in _padded_texts(run):
        endings = tokens.endings
        if endings is None or endings.learnt or not _is_end_token(endings):
            continue
        real = endings.attended is None or endings.attended >= MIN_ENDINGS
        inside = run.via(tokens.site)
        keep = (
            "give the tokenizer a pad token of its own, or mask the labels where "
            "`attention_mask` is 0 and not by token id"
            if inside
            else "pad with a token of its own, and leave only that one out of the loss"
        )
        masking = end_token.comparisons(code, endings.token) or end_token.collators(code)
        label = "this masks the end of each text along with the padding"
        yield finding(
            "warning" if real else "note",
            "the end token is never in the loss, so the model does not learn to stop",
            *(span_of(tree.file_of(node).path, node, label) for node in masking if real),
            binding(code, _pads_with_end, "padding and the end become one token", assigned=True),
            code.at(tokens.site, "the loss is taken in here" if inside else "it is ignored here"),
            seen=(
                f"token {endings.token} followed {endings.at_token:,} of {endings.stops:,} texts"
                f"{'' if real else ', as padding'}, and was a label in none"
            ),
            help=keep if real else f"to generate, end each text with that token, and {keep}",
            token=endings.token,
        )


@eos_masked_from_loss.remedy
def _mask_only_padding(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    return end_token.edits(project, found.evidence["token"])


def _is_end_token(endings: Endings) -> bool:
    if endings.at_token < MIN_ENDINGS:
        return False
    attended = endings.attended or 0
    if endings.declared and attended >= MIN_ENDINGS:
        return True
    # Texts that all close with one learnt token have their end token, whatever it is called.
    if endings.alike >= NEARLY_ALL * endings.stops:
        return False
    return endings.declared or attended >= NEARLY_ALL * endings.stops


def _pads_with_end(name: str, value: ast.expr) -> bool:
    return bool(_PAD.fullmatch(name) and _END.search(ast.unparse(value)))
