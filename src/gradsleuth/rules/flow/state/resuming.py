"""What a run that is resumed from a checkpoint starts afresh."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.steps import iterated, words
from gradsleuth.rules.flow.state.objects import calls_of, identity, is_schedule, optimizers
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Edit, Replace, edit
from gradsleuth.source.names import visible


@dataclass(frozen=True)
class Resume:
    flow: Flow
    # The first `load_state_dict`, and the variable that holds the checkpoint.
    load: Value
    checkpoint: ast.expr
    # The dictionary that was saved, if it is written out.
    saved: ast.Dict | None
    # The loop that goes on from a later epoch, and an expression for the epochs that are done.
    loop: ast.For | None
    done: str

    @property
    def last(self) -> ast.stmt:
        """The last statement that takes something out of the checkpoint."""
        reads = (s for s in tree.block(self.load.node) if tree.mentions(s, self.checkpoint))
        return [s for s in reads if not tree.holds(s, self.loop) and not tree.calls(s, "save")][-1]

    def is_restored(self, thing: Value) -> bool:
        loads = calls_of(self.flow, "load_state_dict")
        return any(identity(load.operands[0]) is identity(thing) for load in loads)


def resumes_of(flow: Flow) -> list[Resume]:
    found: dict[ast.AST, Resume] = {}
    for load in calls_of(flow, "load_state_dict"):
        entry = tree.argument(load.node, 0)
        if not isinstance(entry, ast.Subscript) or load.made.step >= flow.run.steps:
            continue
        tables = (
            t for t in flow.code.find(ast.Dict) if any(tree.same(k, entry.slice) for k in t.keys)
        )
        loop, done = _later_loop(flow, load.made.step)
        is_whole = any(identity(load.operands[0]) is identity(o) for o in optimizers(flow))
        if loop is not None or is_whole:
            resume = Resume(flow, load, entry.value, next(tables, None), loop, done)
            found.setdefault(tree.scope(load.node), resume)
    return list(found.values())


def _later_loop(flow: Flow, step: int) -> tuple[ast.For | None, str]:
    for loop in flow.code.find(ast.For):
        rows = iterated(loop)
        if operation(rows) != "range" or not isinstance(rows, ast.Call) or len(rows.args) < 2:
            continue
        starts = {v.made.step: v.look.low for v in flow.at(rows) if v.look.low is not None}
        first = int(min(starts.values(), default=0) == 1)
        if tree.number(rows.args[0]) is None and starts.get(step, 0) > first:
            return loop, f"({tree.text(rows.args[0])} - 1)" if first else tree.atom(rows.args[0])
    return None, ""


def restarted(flow: Flow) -> Iterator[Lead]:
    for resume in resumes_of(flow):
        yield from _counters(resume)
        yield from _stepped_objects(resume)
        yield from _never_read(resume)


def _passes(resume: Resume, node: ast.AST) -> str:
    """How often a statement had run when the checkpoint was saved."""
    inner = [loop for loop in tree.loops(node) if tree.holds(resume.loop or loop, loop)][:-1]
    lengths = (f"len({tree.text(iterated(loop))})" for loop in inner if isinstance(loop, ast.For))
    return " * ".join([resume.done, *lengths])


def _lead(resume: Resume, what: str, made: ast.AST | None, sure: bool, edits: list[Edit]) -> Lead:
    flow = resume.flow
    found = finding(
        "warning",
        f"the resumed run starts {what} afresh",
        flow.span(resume.last, "it is not restored here"),
        flow.span(made, "so it stays as this made it"),
        seen=f"the training goes on from a checkpoint, after step {resume.load.made.step:,}",
        help="save it with the checkpoint, and restore it",
    )
    return lead(found, CERTAIN if sure else LIKELY, edits)


def _counters(resume: Resume) -> Iterator[Lead]:
    """A count of steps that sets the rate, or a term's weight."""
    flow = resume.flow
    for node in tree.find(resume.loop, ast.AugAssign):
        if not isinstance(node.target, ast.Name) or tree.number(node.value) != 1:
            continue
        names = (n for n in tree.find(tree.scope(node), ast.Name) if n.id == node.target.id)
        stores = [n for n in names if isinstance(n.ctx, ast.Store) and n is not node.target]
        if len(stores) != 1 or tree.holds(resume.loop or node, stores[0]):
            continue
        again = [v for v in flow.at(node) if v.made.step > resume.load.made.step][:1]
        if (
            not again
            or not tree.find(tree.statement(stores[0]), ast.Constant)
            or (again[0].look.mean or 0) > 2
        ):
            continue
        reads = [v for n in tree.mentions(resume.loop, node.target) for v in flow.at(n)]
        after = descendants([*flow.at(node), *(v.origin for v in reads)])
        sets_rate = any(
            "lr" in words(target) for v in after for target in getattr(v.node, "targets", ())
        )
        if sets_rate or not after.isdisjoint(flow.behind_loss):
            name, passes = node.target.id, _passes(resume, node)
            code = f"{name} = {passes}"
            is_near = (
                tree.scope(resume.last) is tree.scope(node)
                and stores[0].lineno < resume.last.lineno
            )
            change = After(resume.last, code) if is_near else Before(resume.loop or node, code)
            edits = [edit(f"go on counting `{name}`", change), *_saving(resume, node.target, False)]
            yield _lead(resume, f"`{name}`", stores[0], sets_rate, edits)


def _stepped_objects(resume: Resume) -> Iterator[Lead]:
    flow, step = resume.flow, resume.load.made.step
    steps = [
        v for v in calls_of(flow, "step") if v.made.step >= step and v.order > resume.load.order
    ]
    for call in {value.node: value for value in reversed(steps)}.values():
        thing = call.operands[0]
        made = identity(thing)
        if made.made.step != step or resume.is_restored(thing):
            continue
        before = [v for v in steps if identity(v.operands[0]) is made and v.node is not call.node]
        if (
            before
            or tree.argument(made.node, None, "last_epoch")
            or _is_given_the_start(resume, made)
        ):
            continue
        edits = list(_saving(resume, thing.node, True))
        if is_schedule(thing) and resume.loop is not None and not tree.argument(call.node, 0):
            if not tree.holds(resume.loop, call.node) and not edits:
                continue
            code = f"for _ in range({_passes(resume, call.node)}):\n    {tree.text(call.node)}"
            edits.append(edit("wind the schedule forward", Before(resume.loop, code)))
        what = "the schedule" if is_schedule(thing) else "the optimizer"
        yield _lead(resume, what, made.node, False, edits)


def _is_given_the_start(resume: Resume, made: Value) -> bool:
    arguments = [operand for operand in made.operands if operand.look.kind == "number"]
    return any(operation(value.node) == "load" for value in ancestors(arguments))


def _saving(resume: Resume, name: ast.AST, has_state: bool) -> Iterator[Edit]:
    saved, text = resume.saved, tree.text(name)
    if saved is None or not visible(resume.last, name):
        return
    entry = f"{text}.state_dict()" if has_state else text
    known = (
        key
        for key, value in zip(saved.keys, saved.values, strict=True)
        if key and tree.text(value) == entry
    )
    key = next(map(tree.text, known), "")
    changes = []
    if not key:
        if not visible(saved, name):
            return
        key = f'"{tree.last_name(name)}"'
        changes = [Replace(saved, f"{{{key}: {entry}, {tree.text(saved)[1:]}")]
    read = f"{tree.text(resume.checkpoint)}[{key}]"
    code = f"{text}.load_state_dict({read})" if has_state else f"{text} = {read}"
    yield edit(f"save and restore `{text}`", *changes, After(resume.last, code))


def _never_read(resume: Resume) -> Iterator[Lead]:
    """An entry of the checkpoint, such as an average or a normaliser, that nothing restores."""
    flow, saved = resume.flow, resume.saved
    texts = [node.value for node in flow.code.find(ast.Constant)]
    stepped = {tree.last_name(tree.receiver(call)) for call in flow.calls("step")}
    for key, value in zip(saved.keys, saved.values, strict=True) if saved else ():
        if not isinstance(key, ast.Constant) or texts.count(key.value) > 1:
            continue
        owner = tree.receiver(value) if tree.called(value) == "state_dict" else None
        is_array = any(made.is_array and made.shape for made in flow.at(value))
        name = owner or (
            value if is_array and isinstance(value, ast.Name | ast.Attribute) else None
        )
        if name is not None and tree.last_name(name) not in stepped:
            edits = list(_saving(resume, name, owner is not None))
            yield _lead(resume, f"`{tree.text(name)}`", None, False, edits)
