"""The user's source, with what each line made. It holds statistics, and no example."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gradsleuth.inspection.axes import ROWS, axis_names
from gradsleuth.inspection.counts import Count, counts
from gradsleuth.inspection.scales import differ
from gradsleuth.inspection.unused import unused
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.rules.flow.graph import ARRAYS, Flow, Value, flow_of, once
from gradsleuth.rules.flow.variables import identifier
from gradsleuth.source import tree
from gradsleuth.trace.values import TracedFile, Use

# An expression that stands for a name is cut to this many characters.
MAX_NAME = 40
_DESCRIBED = (*ARRAYS, "number", "list")


@dataclass(frozen=True)
class Described:
    """A variable or an expression, over its traced executions. None is a figure not known."""

    name: str
    kind: str
    # The first that it had, and the largest size of each axis and the smallest.
    shape: tuple[int, ...]
    largest: tuple[int, ...]
    smallest: tuple[int, ...]
    axes: tuple[str, ...]
    dtype: str
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    non_finite: bool = False
    grad: bool = False
    columns: tuple[str, ...] = ()
    # "input", "output", "labels" or "loss", where it was that to the model.
    role: str | None = None
    # From the executions without grad, or on held-out rows, where there were others too.
    evaluation: bool = False
    # Of such a one: it has another shape, apart from its rows, or another type or scale.
    unlike_training: bool = False
    # A part of the line's expression, and not its result.
    inner: bool = False
    unused: bool = False


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    text: str
    # That of the statement which starts here.
    count: Count | None = None
    values: tuple[Described, ...] = ()
    # An import, a comment, a blank, or the inside of a block that never ran.
    idle: bool = False


def annotate(result: Result) -> list[Line]:
    """Every line of the traced files, the script first. Empty for a run that was not traced."""
    if (run := result.main_run) is None or not run.all(TracedFile):
        return []
    flow = flow_of(run, code_of(run))
    files = filter(None, (flow.code.file(traced.path) for traced in run.all(TracedFile)))
    return [line for file in files for line in _lines(flow, file)]


def _lines(flow: Flow, file: tree.File) -> Iterator[Line]:
    texts, counted = flow.code.lines(file.path), counts(flow)
    starts: dict[int, Count] = {}
    values: dict[int, list[Described]] = defaultdict(list)
    shown: set[int] = set()
    for statement in tree.find(file.tree, ast.stmt):
        if statement in counted:
            starts.setdefault(statement.lineno, counted[statement])
        for line, described in _described_in(flow, statement):
            values[line].append(described)
        outer = tree.ancestors(tree.parent(statement))
        around = (counted.get(node) for node in outer if isinstance(node, ast.stmt))
        if Count(0) not in around and not isinstance(statement, ast.Import | ast.ImportFrom):
            shown.update(_own_lines(statement))
    for number, text in enumerate(texts[: len(texts) - (not texts[-1])], 1):
        is_idle = number not in shown or not text.strip()
        yield Line(file.path, number, text, starts.get(number), tuple(values[number]), is_idle)


def _own_lines(statement: ast.stmt) -> Iterator[int]:
    """Without those of the statements inside it, but with its `else:` and its decorators."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return
    inside = [node for node in _parts(statement, ast.stmt) if node is not statement]
    first = min(tree.start(n)[0] for n in (statement, *getattr(statement, "decorator_list", ())))
    last = max(tree.start(inside[0])[0] - 1, statement.lineno) if inside else tree.end(statement)[0]
    yield from range(first, last + 1)
    for field in ("orelse", "finalbody"):
        for start in getattr(statement, field, ())[:1]:
            yield start.lineno - 1
    yield from (handler.lineno for handler in getattr(statement, "handlers", ()))


def _parts(statement: ast.AST, kind: type[tree.SomeNode]) -> Iterator[tree.SomeNode]:
    """Innermost first, and without what lies within a further statement."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt):
            yield from _parts(child, kind)
        if isinstance(child, kind):
            yield child


def _described_in(flow: Flow, statement: ast.stmt) -> Iterator[tuple[int, Described]]:
    told: set[Value] = set()
    for name, place, values in _results(flow, statement):
        told.update(value.origin for value in values)
        is_unused = place in unused(flow)
        for described in _by_phase(flow, name, values):
            # A counter is traced at a few passes only, and its range would mislead.
            varies = described.dtype == "int" and described.low != described.high
            is_counter = varies and isinstance(statement, ast.For | ast.FunctionDef)
            if is_unused or (described.kind in _DESCRIBED and not is_counter):
                line = place if isinstance(tree.parent(place), ast.Dict) else statement
                yield tree.start(line)[0], replace(described, unused=is_unused)
    for node in _parts(statement, ast.expr):
        made = [v for v in flow.at(node) if v.is_array and v.origin not in told]
        made = [v for v in made if not v.is_read or isinstance(node, ast.Call)]
        if not isinstance(node, ast.Name) and not _is_nested(node):
            for described in _by_phase(flow, _text(node), made):
                yield node.lineno, replace(described, inner=True)


def _results(flow: Flow, statement: ast.stmt) -> Iterator[tuple[str, ast.AST, list[Value]]]:
    """What a statement names, returns or changes: its name, where that stands, and its values."""
    value = getattr(statement, "value", None)
    for node in _parts(statement, ast.AST):
        is_bound = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        is_own = not isinstance(statement, ast.AugAssign) and not _is_nested(node)
        if (is_bound or isinstance(node, ast.arg)) and is_own and flow.at(node):
            yield identifier(node), node, flow.at(node)
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if isinstance(target, ast.Subscript):
            changed = [v for v in flow.at(statement) if v.is_array]
            yield _text(target.value), target, changed
        elif isinstance(target, ast.Name | ast.Attribute):
            made = flow.at(statement if isinstance(statement, ast.AugAssign) else value)
            yield _text(target), target, made
    elif isinstance(value, ast.Yield) or isinstance(statement, ast.Return):
        given = value.value if isinstance(value, ast.Yield) else value
        if isinstance(given, ast.Dict):
            pairs = zip(given.keys, given.values, strict=True)
            yield from ((_text(k), v, flow.at(v)) for k, v in pairs if k is not None)
        elif isinstance(given, ast.Tuple):
            yield from ((_text(item), item, flow.at(item)) for item in given.elts)
        elif given is not None and not isinstance(given, ast.Name):
            yield "return", given, flow.at(given)
    elif isinstance(statement, ast.Expr):
        made = [v for v in flow.at(value) if v.is_array and not v.is_read]
        for first in made[:1]:
            written = first.sources[0].node if first.sources and not first.operands else None
            alike = [v for v in made if bool(v.operands) == bool(first.operands)]
            yield _text(written or statement.value), statement.value, alike


def _is_nested(node: ast.AST) -> bool:
    """Whether it is a variable of a comprehension or a lambda."""
    return any(isinstance(n, ast.comprehension | ast.Lambda) for n in tree.ancestors(node))


def _text(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 3]}..."


@once
def _roles(flow: Flow) -> dict[Value, str]:
    return {v.origin: use.role for use in flow.run.all(Use) if (v := flow.value(use.value))}


def _by_phase(flow: Flow, name: str, values: Sequence[Value]) -> Iterator[Described]:
    """Evaluation apart from training, and each apart where the values are of other sorts."""
    groups: dict[tuple[bool, str, int, str], list[Value]] = defaultdict(list)
    for value in values:
        scored = value.origin in flow.behind_scores and value.origin not in flow.behind_loss
        look = value.look
        groups[value.made.no_grad or scored, look.kind, len(look.shape), look.dtype].append(value)
    trained = [_described(flow, name, group) for key, group in groups.items() if not key[0]]
    yield from trained
    for other in (_described(flow, name, group) for key, group in groups.items() if key[0]):
        is_unlike = not any(_are_alike(one, other) for one in trained)
        yield replace(other, evaluation=True, unlike_training=is_unlike) if trained else other


def _are_alike(trained: Described, other: Described) -> bool:
    if (trained.dtype, len(trained.shape)) != (other.dtype, len(other.shape)):
        return False
    if trained.kind not in ARRAYS or not trained.shape:
        return True
    axes = zip(trained.axes, trained.smallest, trained.largest, other.shape, strict=True)
    fits = all(ROWS in name or low != high or low == size for name, low, high, size in axes)
    # What the weights have touched changes its scale as they learn.
    has_scale = "float" in trained.dtype and not trained.grad
    return fits and not (has_scale and differ(trained, other))


def _described(flow: Flow, name: str, values: list[Value]) -> Described:
    first, roles = values[0], _roles(flow)
    sizes = list(zip(*(value.shape for value in values), strict=True))
    named = max((axis_names(flow, value) for value in values[:8]), key=lambda n: sum(map(bool, n)))
    described = Described(
        name,
        first.look.kind,
        first.shape,
        tuple(map(max, sizes)),
        tuple(map(min, sizes)),
        named,
        first.look.dtype or first.look.type,
        non_finite=any(value.look.non_finite for value in values),
        grad=first.look.grad,
        columns=first.look.columns,
        role=next((roles[v.origin] for v in values if v.origin in roles), None),
    )
    looks = [value.look for value in values if value.look.mean is not None]
    if not looks:
        return described
    means = [look.mean or 0.0 for look in looks]
    mean = sum(means) / len(looks)
    spreads = [*(look.std or 0.0 for look in looks), *(other - mean for other in means)]
    return replace(
        described,
        low=min(look.low or 0.0 for look in looks),
        high=max(look.high or 0.0 for look in looks),
        mean=mean,
        std=math.hypot(*spreads) / math.sqrt(len(looks)),
    )
