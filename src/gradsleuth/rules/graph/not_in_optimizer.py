from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.names import layer_names, optimizer_name
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.models import Param


def left_out(run: Run) -> list[Param]:
    """Weights that keep getting gradients, never change, and belong to no optimizer."""
    return [
        param
        for param in run.params.values()
        if param.trainable
        and param.reached >= MIN_REPEATS
        and not param.changed
        and param.id not in run.holders
    ]


@rule("parameters", "provenance")
def parameter_not_in_optimizer(run: Run, code: Code) -> Iterator[Finding]:
    """Weights get gradients on every step, but no optimizer holds them.

    They were left out when the optimizer was built, or the layer or the whole model was replaced
    afterwards, so that the optimizer holds the old tensors.

    Silent on averaged copies, on groups that are added later and on several optimizers. A loaded or
    already trained backbone under a new head is a note.
    """
    trainings = [t for t in run.trainings if t.optimizer.kind != "by hand"]
    by_model: defaultdict[int, list[Param]] = defaultdict(list)
    for param in left_out(run) if trainings else ():
        by_model[param.model].append(param)
    for params in by_model.values():
        training = max(
            trainings, key=lambda t: (any(p.model == params[0].model for p in t.params), t.steps)
        )
        # An input that is being optimised leaves the whole network as a fixed function.
        if not any(param.model for param in training.params) and any(
            p.changed for p in training.params
        ):
            continue
        fresh = [param for param in params if not param.pretrained]
        shapes = {param.shape for param in params}
        stale = [
            p for p in training.params if not p.reached and not p.changed and p.shape in shapes
        ]
        nothing_learns = not any(param.changed for param in training.params)
        name, layers = (
            optimizer_name(code, training.optimizer),
            layer_names(run, code, fresh or params),
        )
        copies = f"; it holds {count(len(stale), 'other tensor')} of the same shape, unused" * bool(
            stale
        )
        yield finding(
            "error" if fresh or nothing_learns else "note",
            f"`{name}` does not hold the weights of {layers}",
            code.at(
                training.optimizer.site or training.optimizer.step_site, "they are not among these"
            ),
            code.at((fresh or params)[0].site, "they are made here"),
            seen=f"{count(len(fresh or params), 'tensor')} got gradients "
            f"and did not change in {count(training.steps, 'step')}{copies}",
            help=f"build `{name}` after the model is final, from all the parameters that should learn"
            if fresh or nothing_learns
            else "if they are meant to stay fixed, `requires_grad_(False)` saves their gradients' cost",
            parameters=[param.name for param in params[:8]],
        )
