"""The script's own names and lines for the things that rules speak of."""

import ast
import re
from collections.abc import Iterable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Span
from gradsleuth.messages.phrases import listed
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.values import key_of
from gradsleuth.trace.loop import Scheduler
from gradsleuth.trace.models import Optimizer, Param

# A peak rate this far from the constructor's was not derived from it by a warm-up or a decay.
OVERRULED = 1.5
_WRITES_WEIGHT = re.compile(
    r"[\w.\[\]]+\.weight(\.data)?(\.(normal|uniform|fill|zero|mul|div)_\(| [*/]= | = torch\.)"
)


def optimizer_name(code: Code, optimizer: Optimizer) -> str:
    built = code.assigned(code.at(optimizer.site), "optimizer")
    return code.receiver(code.at(optimizer.step_site), "step", built)


def scheduler_name(code: Code, scheduler: Scheduler) -> str:
    built = code.assigned(code.at(scheduler.site), "scheduler")
    return code.receiver(code.at(scheduler.step_site), "step", built)


def model_name(run: Run, code: Code, model: int, site: int = 0) -> str:
    """What the model is called at a site that calls it, or else where it first ran."""
    record = run.models.get(model)
    name = code.callee(code.at(site or (record.call_site if record else 0)), "model")
    return "model" if run.via(site) or name == "self" else name


def layer_of(param: Param) -> str:
    return param.name.rpartition(".")[0] or param.name


def layer_names(run: Run, code: Code, params: Iterable[Param]) -> str:
    """The layers that hold some parameters, or their model's name if they are all of it."""
    params = list(params)
    names = []
    for model in dict.fromkeys(param.model for param in params):
        own = [param for param in params if param.model == model]
        trainable = [p for p in run.params.values() if p.model == model and p.trainable]
        record = run.models.get(model)
        if record is None:
            names += [f"a tensor of shape {param.shape}" for param in own]
        elif len(own) >= len(trainable):
            built = code.assigned(code.at(record.site), record.kind)
            names.append(f"`{model_name(run, code, model) if record.call_site else built}`")
        else:
            owner = code.assigned(code.at(record.site), "model")
            parts = _outermost(own, trainable)
            names += [f"`{owner}[{name}]`" if name.isdecimal() else f"`{name}`" for name in parts]
    return listed(names)


def _outermost(chosen: list[Param], everything: list[Param]) -> list[str]:
    """The shortest prefixes that cover the chosen parameters and no others."""
    # A layer that was replaced has left parameters of the same names behind.
    others = {param.name for param in everything} - {param.name for param in chosen}
    names = []
    for param in chosen:
        parts = param.name.split(".")
        prefixes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        name = next((p for p in prefixes if not any(o.startswith(f"{p}.") for o in others)), "")
        names.append(name or param.name)
    return names


def one_layer(run: Run, param: int) -> str:
    found = run.params.get(param)
    if found is None or not found.name:
        return "a layer"
    name = layer_of(found)
    return f"layer {name} ({found.layer})" if name.isdecimal() else f"`{name}`"


def init_span(code: Code, params: Iterable[Param | None], label: str) -> Span | None:
    """Where some weights got their first values: the user's init, or else the layer's own."""
    known = [param for param in params if param is not None]
    site = next((p.init_site for p in known if p.init_site), 0)
    built = code.at(next((p.site for p in known if p.site), 0), label)
    return code.at(site, label) or _written_init(code, built) or built


def _written_init(code: Code, built: Span | None) -> Span | None:
    """Writes through `.data` pass no function of ours, so they are looked for in the source."""
    module = code.module(built.file) if built else None
    for node in ast.walk(module) if module and built else ():
        simple = isinstance(node, ast.Expr | ast.Assign | ast.AugAssign)
        if simple and _WRITES_WEIGHT.match(ast.unparse(node)):
            assert built is not None and isinstance(node, ast.stmt)
            return span_of(built.file, node, built.label)
    return None


def setting_span(code: Code, training: Training, label: str, *names: str) -> Span | None:
    """An argument of the optimizer's constructor, or the line that stands in for it."""
    optimizer = training.optimizer
    span = code.at(optimizer.site or optimizer.step_site, label)
    return code.narrowed(span, code.argument(span, 1 if "lr" in names else None, *names))


def rate_span(run: Run, code: Code, training: Training) -> Span | None:
    written = rate_written(run, code, training)
    if written is None:
        return setting_span(code, training, "this rate", "lr")
    return span_of(written[0], written[1], "this rate")


def rate_written(run: Run, code: Code, training: Training) -> tuple[str, ast.expr] | None:
    """The file and value of a `group["lr"] = ...` that has overruled the constructor's rate."""
    optimizer = training.optimizer
    if any(scheduler.fit == training.id for scheduler in run.all(Scheduler)):
        return None
    if (
        not optimizer.built_lr
        or 1 / OVERRULED < training.peak_rate / optimizer.built_lr < OVERRULED
    ):
        return None
    stores = rate_stores(code, optimizer)
    return next(((file, line.value) for file, line in stores if isinstance(line, ast.Assign)), None)


def rate_stores(
    code: Code, optimizer: Optimizer
) -> Iterator[tuple[str, ast.Assign | ast.AugAssign]]:
    """The statements that set a parameter group's rate, in the files that use an optimizer."""
    spans = (*code.stack(optimizer.step_site), *code.stack(optimizer.site))
    for file in dict.fromkeys(span.file for span in spans):
        for target in tree.find(code.module(file), ast.Subscript):
            line = tree.parent(target)
            if not isinstance(line, ast.Assign | ast.AugAssign) or target is line.value:
                continue
            headers = (loop.iter for loop in tree.loops(line) if isinstance(loop, ast.For))
            near = " ".join(map(tree.text, (target, *headers)))
            if key_of(target) == "lr" and "param_groups" in near:
                yield file, line


def data_span(code: Code, training: Training, label: str) -> Span | None:
    """The training loader, or where there is none, the line that takes the batch."""
    sites = (source.site for source in (training.loader, training.inputs) if source is not None)
    return code.at(next(filter(None, sites), training.optimizer.step_site), label)
