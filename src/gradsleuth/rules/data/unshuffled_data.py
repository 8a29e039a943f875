import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.advice import SKORCH, Advice
from gradsleuth.rules.names import data_span
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.rules.repairs.loop import loops_around, training_of
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged_with
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Keyword, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.measures import Score

MIN_BATCHES = 20
# How far label agreement within batches lies from chance (0) to batches of one class (1).
SORTEDNESS = 0.6
# With one class this common, batches agree by chance alone.
MAX_CHANCE = 0.9
# Validation is harmed if it is wrong this often.
HARMFUL_ERROR = 0.1


def _agreements(training: Training) -> list[Score]:
    """The batches whose labels could show an order."""
    every = training.gauge.scores if training.gauge else ()
    scores = [score for score in every if score.agreement is not None]
    chance = scores[-1].chance_agreement if scores else None
    whole = training.accumulation >= (training.steps_per_epoch or training.steps)
    unfit = chance is None or chance > MAX_CHANCE or len(scores) < MIN_BATCHES or whole
    return [] if unfit else scores


_batches_of_labels = judged_with(_agreements, "it needs many batches with one class for each row")


@rule(
    "fact",
    subject=_batches_of_labels,
    needs=("losses",),
    harms=Harm.TRAINING | Harm.VALIDATION,
    mending=Mending(safe=False),
    advice=(
        Advice(
            SKORCH, "give the net `iterator_train__shuffle=True`", at=("iterator_train__shuffle",)
        ),
    ),
)
def unshuffled_data(run: Run, code: Code) -> Iterator[Finding]:
    """The training batches come sorted by class.

    Each step then pulls the model towards the class at hand, and it forgets the ones before. The
    rule looks at the labels, and not at the `shuffle` flag. It is a note where no harm shows.

    Silent on full batches, on sequences that must keep their order, and on samplers that group a
    few classes in each batch.

    ```diff
    - loader = DataLoader(data, batch_size=64)
    + loader = DataLoader(data, batch_size=64, shuffle=True)
    ```
    """
    for training in _batches_of_labels(run):
        scores = _agreements(training)
        chance = scores[-1].chance_agreement or 0.0
        agreement = mean([score.agreement or 0.0 for score in scores])
        if (agreement - chance) / (1 - chance) < SORTEDNESS:
            continue
        last = training.last_validation
        result = f"; validation is {percent(last.error)} wrong" if last and last.error else ""
        yield finding(
            "warning" if _is_harmed(training) else "note",
            "the training data is not shuffled: batches come sorted by class",
            data_span(code, training, "these batches keep the data's order"),
            seen=f"two rows of a batch share their label {percent(agreement)} of the time, "
            f"where chance gives {percent(chance)}{result}",
            help="pass `shuffle=True`"
            if training.loader
            else "draw the rows in a new random order each epoch",
            step=training.optimizer.first_step,
            fit=training.id,
            agreement=agreement,
        )


def _is_harmed(training: Training) -> bool:
    last = training.last_validation
    return last is None or last.error is None or last.error > HARMFUL_ERROR


@unshuffled_data.remedy
def _shuffle(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training = training_of(run, found)
    if training is None or training.inputs is None:
        return
    loader = project.call(training.loader.site) if training.loader else None
    if loader is not None and tree.called(loader) == "DataLoader":
        given = tree.argument(loader, 2, "shuffle")
        offs = [o for o in origins(project, given) if getattr(o, "value", None) is False]
        change = Replace(offs[0], "True") if offs else Keyword(loader, "shuffle", "True")
        yield edit("shuffle the training loader", change)
        return
    for loop in loops_around(project, training.inputs.site)[:1]:
        description = "draw the rows in a new order each epoch"
        for rows in tree.calls(getattr(loop, "iter", None), "arange"):
            yield edit(description, renamed(rows, "torch.randperm"))
        sliced = [s for s in tree.find(loop, ast.Subscript) if isinstance(s.slice, ast.Slice)]
        counter = getattr(loop, "target", loop)
        sliced = [s for s in sliced if tree.same(getattr(s.slice, "lower", None), counter)]
        if sliced:
            order = fresh(loop, "order")
            draw = f"{order} = {spell(loop, 'torch.randperm')}(len({tree.text(sliced[0].value)}))"
            picks = (
                Replace(s, f"{tree.atom(s.value)}[{order}[{tree.text(s.slice)}]]") for s in sliced
            )
            yield edit(description, Before(loop, draw), *picks)
