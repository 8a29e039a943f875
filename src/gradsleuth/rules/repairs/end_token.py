"""The lines that mask labels by a token's id, and edits that mask only the padding."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Replace, edit
from gradsleuth.source.names import fresh
from gradsleuth.source.search import name_of

_TOKEN = re.compile(r"(?i)(^|_)(pad|padding|eos|eot|end)(_tok(en)?)?(_id|_idx|_index)?$")
_IGNORED = re.compile(r"(?i)ignore|label_pad")
_MASK = re.compile(r"(?i)((attention|attn|att)_)?masks?")
_BY_MASK = "mask the labels by the attention mask"
_KEEPS_END = """\
def {name}(rows, collate={collator}):
    batch = collate(rows)
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return batch
"""


def comparisons(code: Code, token: int) -> list[ast.Compare]:
    """Each test for the token that decides which labels are ignored."""
    found = []
    for test in code.find(ast.Compare):
        if len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.NotEq):
            for ids, other in ((test.left, test.comparators[0]), (test.comparators[0], test.left)):
                is_token = _TOKEN.search(name_of(other)) or tree.number(other) == token
                if is_token and not _MASK.fullmatch(name_of(ids)) and _sets_ignored(test):
                    found.append(test)
                    break
    return found


def _sets_ignored(test: ast.Compare) -> bool:
    """In its own statement, or in one that reads the variable to which it is assigned."""
    own = tree.statement(test)
    holder = own.targets[0] if isinstance(own, ast.Assign) and own.value is test else None
    uses = tree.mentions(tree.scope(test), holder) if holder else []
    statements = [own, *map(tree.statement, uses)]
    return any(
        tree.number(node) == -100 or _IGNORED.search(tree.last_name(node))
        for statement in statements
        if isinstance(statement, ast.Assign | ast.Expr | ast.Return)
        for node in ast.walk(statement)
    )


def collators(code: Code) -> list[ast.Call]:
    """Hugging Face's, which masks every label that equals the pad token."""
    return code.calls("DataCollatorForLanguageModeling")


def edits(code: Code, token: int) -> Iterator[Edit]:
    if tests := comparisons(code, token):
        masks = [(test, mask) for test in tests if (mask := _attention_mask(test))]
        if len(masks) == len(tests):
            yield edit(_BY_MASK, *(Replace(t, f"{mask} {_sign(t)} 0") for t, mask in masks))
        later = (Replace(test, _after_the_first(test)) for test in tests)
        yield edit("keep the label of the first end token after each text", *later)
    for call in collators(code)[:1]:
        name = fresh(call, "collate_with_end")
        wrapper = _KEEPS_END.format(name=name, collator=tree.text(call))
        yield edit(_BY_MASK, Before(call, wrapper), Replace(call, name))


def _sign(test: ast.Compare) -> str:
    return "==" if isinstance(test.ops[0], ast.Eq) else "!="


def _after_the_first(test: ast.Compare) -> str:
    joined = "&" if isinstance(test.ops[0], ast.Eq) else "|"
    return f"({tree.text(test)}) {joined} ({tree.text(test)}).roll(1, -1)"


def _attention_mask(test: ast.Compare) -> str:
    """The latest that its function has named, or else that of the batch which holds the ids."""
    nodes = (n for n in tree.find(tree.scope(test), ast.expr) if tree.scope(n) is tree.scope(test))
    earlier = sorted((n for n in nodes if tree.start(n) <= tree.end(test)), key=tree.start)[::-1]
    # What a loop goes through holds the masks of all its batches.
    sources = [loop.iter for loop in tree.loops(test) if isinstance(loop, ast.For)]
    for node in (n for n in earlier if not any(tree.holds(source, n) for source in sources)):
        is_value = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        is_being_made = node is tree.target(test)
        if is_value and not is_being_made and _MASK.fullmatch(name_of(node)):
            return tree.text(node)
    for node in earlier:
        if isinstance(node, ast.Subscript) and name_of(node) in ("input_ids", "labels"):
            return f'{tree.atom(node.value)}["attention_mask"]'
        if isinstance(node, ast.Attribute) and node.attr == "input_ids":
            return f"{tree.atom(node.value)}.attention_mask"
    return ""
