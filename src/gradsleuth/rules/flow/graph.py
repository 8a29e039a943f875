"""The value trace as a graph: what each expression made, out of what, and what became of it."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Span
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.trace.values import Look, Made, Point, Role, TracedFile, Use, Values

Answer = TypeVar("Answer")
ARRAYS = ("tensor", "array", "frame")
# These tell of a value's form, and pass on none of its contents.
_FORM = frozenset(
    {"shape", "size", "len", "dim", "ndim", "numel", "dtype", "device"}
    | {f"{fill}_like" for fill in ("zeros", "ones", "empty", "full", "rand", "randn")}
    | {f"new_{fill}" for fill in ("zeros", "ones", "empty", "full")}
)


@dataclass(eq=False)
class Value:
    """One execution of one expression, or of a statement that changes a value in place."""

    made: Made
    node: ast.AST
    look: Look
    # Its place in time.
    order: int
    operands: list["Value"] = field(default_factory=list, repr=False)
    sources: list["Value"] = field(default_factory=list, repr=False)
    # Those whose contents come from it.
    children: list["Value"] = field(default_factory=list, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.look.shape

    @property
    def is_array(self) -> bool:
        return self.look.kind in ARRAYS

    @property
    def is_read(self) -> bool:
        """Whether it is another value, passed on unchanged: a variable, an argument, a result."""
        return self.made.look is None

    @cached_property
    def origin(self) -> "Value":
        """Where it was computed, however it came here."""
        value = self
        while value.is_read and value.sources:
            value = value.sources[0]
        return value

    @cached_property
    def parents(self) -> list["Value"]:
        """Those that its contents come from."""
        if self.is_read:
            return self.sources[:1]
        name = tree.called(self.node) or getattr(self.node, "attr", "")
        return [] if name in _FORM else [*self.operands, *self.sources]

    def operand(self, node: ast.AST | None) -> "Value | None":
        """The value that a part of its expression had."""
        return next((operand for operand in self.operands if operand.node is node), None)


class Flow:
    def __init__(self, run: Run, code: Code) -> None:
        self.run, self.code = run, code
        self.answers: dict[object, Any] = {}
        self._points: dict[ast.AST, Point] = {}
        nodes: dict[int, ast.AST] = {}
        for traced in run.all(TracedFile):
            for point, node in _nodes(traced, code):
                nodes[point.id], self._points[node] = node, point
        self._by_id: dict[int, Value] = {}
        self._at: dict[ast.AST, list[Value]] = defaultdict(list)
        from_workers: dict[ast.AST, Value] = {}
        for record in run.all(Values):
            added = [self._add(m, nodes[m.point]) for m in record.made if m.point in nodes]
            for last in filter(None, added[-1:] if record.in_worker else ()):
                from_workers.setdefault(last.node, last)
        self.values = list(self._by_id.values())
        for value in self.values if from_workers else ():
            if any(source.look.type.endswith("DataLoader") for source in value.sources):
                value.sources += from_workers.values()
        for value in self.values:
            for parent in value.parents:
                parent.children.append(value)

    def _add(self, made: Made, node: ast.AST) -> Value | None:
        sources = [self._by_id[id] for id in made.sources if id in self._by_id]
        look = made.look or (sources[0].look if sources else None)
        if look is None:
            return None
        operands = [self._by_id[id] for id in made.operands if id in self._by_id]
        value = self._by_id[made.id] = Value(made, node, look, len(self._by_id), operands, sources)
        self._at[node].append(value)
        return value

    def value(self, id: int) -> Value | None:
        return self._by_id.get(id)

    def at(self, node: ast.AST | None) -> list[Value]:
        """What a node made, in the executions that were traced."""
        return self._at.get(node, []) if node else []

    def first(self, node: ast.AST | None) -> Value | None:
        return next(iter(self.at(node)), None)

    def nodes(self, kind: type[tree.SomeNode]) -> list[tree.SomeNode]:
        """Those that made something, in the order in which they first did."""
        return [node for node in self._at if isinstance(node, kind)]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.nodes(ast.Call) if tree.called(call) in names]

    def runs(self, node: ast.AST) -> int:
        """How often a statement or an expression was reached, traced or not."""
        point = next(filter(None, map(self._points.get, tree.ancestors(node))), None)
        return max([point.runs if point else 0, *(v.made.run for v in self.at(node)[-1:])])

    def is_counted(self, statement: ast.stmt) -> bool:
        return statement in self._points

    def starts(self, loop: ast.For) -> tuple[tuple[int, int], ...]:
        """Some of a loop's starts: which that was, and the passes that it had made until then."""
        return self._points[loop].starts if loop in self._points else ()

    def used_as(self, role: Role, held_out: bool = False) -> list[Value]:
        uses = (u for u in self.run.all(Use) if (u.role, u.held_out) == (role, held_out))
        return [value for use in uses if (value := self.value(use.value))]

    @cached_property
    def behind_loss(self) -> set[Value]:
        """All that a loss which was minimised came from, the model's construction included."""
        # Where a library computes the loss, the user's code ends with what it is given.
        return ancestors(self.used_as("loss") or [*self.used_as("input"), *self.used_as("labels")])

    @cached_property
    def behind_scores(self) -> set[Value]:
        """All that the model was given, and held against, outside the training."""
        return ancestors([*self.used_as("input", True), *self.used_as("labels", True)])

    @cached_property
    def nodes_behind_loss(self) -> set[ast.AST]:
        return {value.node for value in self.behind_loss}

    def matters(self, node: ast.AST) -> bool:
        """Whether what it makes reaches a loss, or the rows that are scored."""
        if node in self.nodes_behind_loss or not self.behind_scores.isdisjoint(self.at(node)):
            return True
        # Whoever receives a value that is only handed on reads it from where it was made.
        holder = tree.parent(node)
        holder = tree.parent(holder) if isinstance(holder, ast.keyword) else holder
        is_handed = isinstance(holder, ast.Return | ast.Yield | ast.Tuple) or self.calls_user(
            holder
        )
        return is_handed and any(map(self.reaches, self.at(node)))

    def reaches(self, value: Value) -> bool:
        """Whether it reaches a loss or the rows that are scored, under any name."""
        return value.origin in self.behind_loss or value.origin in self.behind_scores

    def calls_user(self, call: ast.AST | None) -> bool:
        """Whether a call runs a function, or a model, of the user's."""
        callee = next((value.made.callee for value in self.at(call)), "")
        return callee.rpartition(".")[2] in self._defined

    @cached_property
    def _defined(self) -> set[str]:
        functions, classes = self.code.find(ast.FunctionDef), self.code.find(ast.ClassDef)
        return {node.name for node in functions} | {node.name for node in classes}

    def trained(self, node: ast.AST) -> list[Value]:
        """What a node made on the way to a loss."""
        return [value for value in self.at(node) if value in self.behind_loss]

    def span(self, node: ast.AST | None, label: str = "") -> Span | None:
        return span_of(tree.file_of(node).path, node, label) if node else None  # type: ignore[arg-type]

    def quote(self, node: ast.AST, default: str = "this") -> str:
        """In backticks, if it is short."""
        text = self.code.quote(self.span(node), node)
        return f"`{text}`" if text else default


def once(question: Callable[[Flow], Answer]) -> Callable[[Flow], Answer]:
    """Keeps the answer for as long as the flow lives."""

    @wraps(question)
    def remembered(flow: Flow) -> Answer:
        if question not in flow.answers:
            flow.answers[question] = question(flow)
        answer: Answer = flow.answers[question]
        return answer

    return remembered


def _nodes(traced: TracedFile, code: Code) -> Iterator[tuple[Point, ast.AST]]:
    module = code.module(traced.path)
    # Before Python 3.12, each piece of an f-string claims the place of the whole.
    found = {
        (*tree.start(node), *tree.end(node), isinstance(node, ast.stmt)): node
        for node in (ast.walk(module) if module else ())
        if isinstance(node, ast.stmt | ast.expr | ast.arg)
        and not isinstance(node, ast.Constant | ast.FormattedValue)
        and node is not getattr(tree.parent(node), "format_spec", None)
    }
    for point in traced.points:
        if (node := found.get((*point.span, point.statement))) is not None:
            yield point, node


def _reached(
    start: Iterable[Value], step: Callable[[Value], list[Value]], stop: Callable[[Value], bool]
) -> set[Value]:
    found = set(start)
    waiting = list(found)
    while waiting:
        value = waiting.pop()
        new = [] if stop(value) else [other for other in step(value) if other not in found]
        found.update(new)
        waiting += new
    return found


def ancestors(
    start: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False
) -> set[Value]:
    """The values themselves, and all that they came from. The walk ends at those that `stop`."""
    return _reached(start, lambda value: value.parents, stop)


def descendants(
    start: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False
) -> set[Value]:
    return _reached(start, lambda value: value.children, stop)


def in_order(values: Iterable[Value]) -> list[Value]:
    return sorted(values, key=lambda value: value.order)


def flow_of(run: Run, code: Code) -> Flow:
    """Every rule reads the same one, which takes a tenth of a second to build."""
    flow: Flow = vars(run).get("flow") or vars(run).setdefault("flow", Flow(run, code))
    return flow
