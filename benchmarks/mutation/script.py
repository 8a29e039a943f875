"""A script's source, the parts of its training loop, and edits that keep track of its lines."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

LOSSES = {
    "cross_entropy": "CrossEntropyLoss",
    "nll_loss": "NLLLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "mse_loss": "MSELoss",
    "smooth_l1_loss": "SmoothL1Loss",
}
OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop")
LAYERS = ("Linear", "Conv1d", "Conv2d")
LOOPS = (ast.For, ast.While)


@dataclass(frozen=True)
class Edit:
    start: int
    end: int
    text: str


def called(call: ast.Call) -> str:
    """The last part of the name that is called."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def receiver(call: ast.Call) -> str:
    return ast.unparse(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((word.value for word in call.keywords if word.arg == name), None)


class Script:
    """Finds parts by their usual names, which is enough for the scripts among the cases."""

    def __init__(self, source: str) -> None:
        if not source.isascii():
            raise ValueError("columns are taken for offsets, so the script must be ASCII")
        self.source, self.tree = source, ast.parse(source)
        self.nodes = sorted(
            (node for node in ast.walk(self.tree) if hasattr(node, "lineno")),
            key=lambda node: (node.lineno, node.col_offset),
        )
        self._starts = [0, *(match.end() for match in re.finditer("\n", source))]
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def calls(self, *names: str) -> list[ast.Call]:
        return [n for n in self.nodes if isinstance(n, ast.Call) and called(n) in names]

    def around(self, node: ast.AST, kinds) -> Iterator[ast.AST]:
        """The node and what encloses it, innermost first."""
        while node is not None:
            if isinstance(node, kinds):
                yield node
            node = self.parents.get(node)

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(self.around(node, ast.stmt))

    def alone(self, calls: Iterable[ast.Call]) -> list[ast.Call]:
        """The calls that are statements of their own."""
        return [call for call in calls if isinstance(self.parents[call], ast.Expr)]

    def block(self, node: ast.AST) -> list[ast.stmt]:
        statement = self.statement(node)
        parent = self.parents[statement]
        return parent.body if statement in parent.body else parent.orelse

    def assigned_to(self, node: ast.AST) -> str:
        parent = self.parents[node]
        return ast.unparse(parent.targets[0]) if isinstance(parent, ast.Assign) else ""

    def definitions(self, node: ast.AST) -> list[ast.AST]:
        """Where the names in an expression get their values: assignments, defaults and options."""
        names = {
            getattr(part, "id", None) or getattr(part, "attr", None) or getattr(part, "value", None)
            for part in ast.walk(node)
        } - {"self"}
        found = [call for call in self.calls("add_argument") if call.args[0].value[2:] in names]
        for part in self.nodes:
            stored = isinstance(getattr(part, "ctx", None), ast.Store)
            if stored and (getattr(part, "id", None) or getattr(part, "attr", "")) in names:
                found.append(part)
            elif isinstance(part, ast.Dict):
                found += [key for key in part.keys if getattr(key, "value", "") in names]
        return found

    @cached_property
    def backwards(self) -> list[ast.Call]:
        return self.alone(self.calls("backward"))

    @cached_property
    def optimizers(self) -> list[ast.Call]:
        return self.calls(*OPTIMIZERS)

    @cached_property
    def steps(self) -> list[ast.Call]:
        steps = self.alone(self.calls("step"))
        return [call for call in steps if re.search("opt|sgd", ast.unparse(call))]

    @cached_property
    def clears(self) -> list[ast.Call]:
        return self.alone(self.calls("zero_grad"))

    @cached_property
    def schedulers(self) -> list[ast.Call]:
        calls = (node for node in self.nodes if isinstance(node, ast.Call))
        return [call for call in calls if re.search("LR$|Plateau$|Restarts$", called(call))]

    @cached_property
    def scheduler_steps(self) -> list[ast.Call]:
        return [call for call in self.alone(self.calls("step")) if "sched" in receiver(call)]

    @cached_property
    def forwards(self) -> list[ast.Call]:
        """Every call of something that the script treats as a model."""
        models = {receiver(call) for call in self.calls("eval", "train", "parameters")} - {"self"}
        calls = (node for node in self.nodes if isinstance(node, ast.Call))
        return [call for call in calls if ast.unparse(call.func) in models and call.args]

    def in_training(self, calls: Iterable[ast.Call]) -> list[ast.Call]:
        """The calls that share their innermost loop or function with a backward pass."""
        bodies = [next(self.around(b, (*LOOPS, ast.FunctionDef))) for b in self.backwards]
        return [call for call in calls if any(call in ast.walk(body) for body in bodies)]

    def losses(self, *functions: str) -> list[ast.Call]:
        """Where training applies these losses, as functions or as modules."""
        functions = functions or tuple(LOSSES)
        modules = {self.assigned_to(call) for call in self.criteria(*functions)}
        return self.in_training(
            node
            for node in self.nodes
            if isinstance(node, ast.Call)
            and (called(node) in functions or ast.unparse(node.func) in modules)
        )

    def criteria(self, *functions: str) -> list[ast.Call]:
        return self.calls(*(LOSSES[name] for name in functions or LOSSES))

    def span(self, node: ast.AST) -> tuple[int, int]:
        return (
            self._starts[node.lineno - 1] + node.col_offset,
            self._starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def text(self, node: ast.AST) -> str:
        return self.source[slice(*self.span(node))]

    def replace(self, node: ast.AST, template: str) -> Edit:
        """`$` in the template stands for the node's own text."""
        return Edit(*self.span(node), template.replace("$", self.text(node)))

    def delete(self, node: ast.AST) -> Edit:
        statement = self.statement(node)
        if len(self.block(node)) == 1:
            return self.replace(statement, "pass")
        return Edit(self._starts[statement.lineno - 1], self._starts[statement.end_lineno], "")

    def before(self, node: ast.AST, *lines: str) -> Edit:
        statement = self.statement(node)
        return self._insert(statement.lineno - 1, statement.col_offset, lines)

    def after(self, node: ast.AST, *lines: str) -> Edit:
        statement = self.statement(node)
        return self._insert(statement.end_lineno, statement.col_offset, lines)

    def _insert(self, row: int, indent: int, lines: Iterable[str]) -> Edit:
        at = self._starts[row]
        return Edit(at, at, "".join(f"{' ' * indent}{line}\n" for line in lines))

    def within(self, node: ast.AST, header: str) -> Edit:
        """Put the node's statement in the body of `header`."""
        statement = self.statement(node)
        body = self.text(statement).replace("\n", "\n    ")
        return Edit(*self.span(statement), f"{header}\n{' ' * statement.col_offset}    {body}")

    def edited(self, edits: Iterable[Edit]) -> str:
        source = self.source
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end), reverse=True):
            source = source[: edit.start] + edit.text + source[edit.end :]
        return source

    def lines_after(self, edits: list[Edit], nodes: Iterable[ast.AST]) -> frozenset[int]:
        """The lines that the edits wrote, and those on which the nodes begin afterwards."""
        source = self.edited(edits)

        def line(offset: int, earlier: Iterable[Edit]) -> int:
            shift = sum(len(edit.text) - (edit.end - edit.start) for edit in earlier)
            return source.count("\n", 0, offset + shift) + 1

        lines = set()
        for edit in edits:
            first = line(edit.start, (e for e in edits if e is not edit and e.end <= edit.start))
            lines.update(range(first, first + len(edit.text.splitlines())))
        for start, _ in map(self.span, nodes):
            if not any(edit.start <= start < edit.end for edit in edits):
                lines.add(line(start, (edit for edit in edits if edit.end <= start)))
        return frozenset(lines)
