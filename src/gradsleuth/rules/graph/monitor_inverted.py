import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.metric_names import direction_of
from gradsleuth.rules.rule import NotApplicable, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Keyword, edit
from gradsleuth.source.names import full_name
from gradsleuth.source.project import Project


@dataclass(frozen=True)
class Monitor:
    call: ast.Call
    figure: str
    # The argument that says which way is better, and what it or its default says.
    option: str
    seeks_higher: bool


def _monitors(code: Code) -> Iterator[Monitor]:
    for call in code.find(ast.Call):
        position = 0 if tree.called(call) == "EarlyStopping" else None
        figure = _literal(tree.argument(call, position, "monitor", "metric_for_best_model"))
        if not isinstance(figure, str):
            continue
        library, name = full_name(call.func).partition(".")[0], tree.called(call)
        if "lightning" in library and name in ("ModelCheckpoint", "EarlyStopping"):
            option, default, higher = "mode", "min", "max"
            ways: tuple[object, ...] = (default, higher)
            given = tree.argument(call, None, option)
            way = default if given is None else _literal(given)
        elif library == "transformers" and name.endswith("TrainingArguments"):
            option, ways = "greater_is_better", (False, True)
            given = tree.argument(call, None, option)
            way = not figure.endswith("loss") if given is None else _literal(given)
        else:
            continue
        if way in ways and all(keyword.arg for keyword in call.keywords) and len(call.args) < 2:
            yield Monitor(call, figure, option, way == ways[1])


def _literal(node: ast.expr | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


@rule("fact", subject=lambda run: run.trainings)
def monitor_inverted(run: Run, code: Code) -> Iterator[Finding]:
    """A framework is told to keep the worst epoch, or to stop when the figure improves.

    Lightning's `ModelCheckpoint` and `EarlyStopping` seek the lowest value unless `mode="max"`.
    Trainer seeks the highest of any figure whose name does not end in `loss`.

    Silent where the name does not say which way is better, or the setting is not written out.

    ```diff
    - ModelCheckpoint(monitor="val_acc")
    + ModelCheckpoint(monitor="val_acc", mode="max")
    ```
    """
    monitors = list(_monitors(code))
    if not monitors:
        raise NotApplicable("no framework was told which figure to watch")
    for one in monitors:
        if direction_of(one.figure) is (not one.seeks_higher):
            node = tree.argument(one.call, None, one.option) or one.call
            sought, better = ("highest", "lower") if one.seeks_higher else ("lowest", "higher")
            yield finding(
                "warning",
                f"the epoch with the {sought} `{one.figure}` is taken for the best",
                span_of(tree.file_of(node).path, node, f"this seeks the {sought} value"),
                seen=f"by its name, `{one.figure}` is better when it is {better}",
                help=f"pass `{one.option}={_opposite(one)}`",
            )


def _opposite(monitor: Monitor) -> str:
    if monitor.option == "mode":
        return '"min"' if monitor.seeks_higher else '"max"'
    return str(not monitor.seeks_higher)


@monitor_inverted.remedy
def _seek_the_best(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for one in _monitors(project):
        if one.call is project.call(found.span):
            code = _opposite(one)
            yield edit(f"pass `{one.option}={code}`", Keyword(one.call, one.option, code))
