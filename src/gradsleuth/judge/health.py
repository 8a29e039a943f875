"""How a training went, in figures, and whether those are bad."""

import math
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve, mean
from gradsleuth.analysis.training import (
    MIN_STEPS_TO_JUDGE,
    MODEST_SKILL,
    Training,
    is_training_set,
    no_better_than_constant,
)
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.rule import Harm
from gradsleuth.rules.subjects import lost_search
from gradsleuth.trace.measures import Evaluation

# An ordinary gap between training and validation leaves the error rates closer than this.
WIDE_GAP = 0.3
# A run that ends with this much less skill than it once had has been undone.
SKILL_LOST = 0.3
# A figure from fewer labels than this is mostly luck.
MIN_LABELS = 30

_LEARNERS = {
    "linear": "a linear model on the same rows",
    "neighbours": "a nearest-neighbour model on the same rows",
    "levels": "a model of each row's mean and spread alone",
}


@dataclass(frozen=True)
class Loss:
    first: float
    last: float
    # That of the best constant prediction. With one, the loss is our measure and not the script's.
    baseline: float | None = None
    error: float | None = None
    not_judged: str | None = None


@dataclass(frozen=True)
class Validation:
    """The last time that the model was scored against labels."""

    loss: float | None
    best_loss: float | None
    error: float | None
    # The same measure late in training, where that is not the loss that is shown.
    training_loss: float | None
    # False where the only rows that were scored had been trained on.
    held_out: bool


@dataclass(frozen=True)
class Rate:
    first: float
    peak: float
    last: float
    optimizer: str


@dataclass(frozen=True)
class Reference:
    """A cheap learner's figure on the held-out rows, beside the model's."""

    learner: str
    measure: str
    figure: float
    model: float | None
    model_is_worse: bool

    def __str__(self) -> str:
        return f"{_LEARNERS[self.learner]} {self.scores(self.figure)}"

    def scores(self, value: float) -> str:
        wrong = self.measure == "error"
        return f"gets {percent(value)} wrong" if wrong else f"scores {figure(value)}"


@dataclass(frozen=True)
class Health:
    loss: Loss | None = None
    validation: Validation | None = None
    learning_rate: Rate | None = None
    reference: Reference | None = None


@dataclass(frozen=True)
class Trouble:
    """What is bad in a run's figures, as a clause."""

    text: str
    harm: Harm


def health_of(run: Run, training: Training) -> Health:
    rates = [rate for _, rate in training.rates]
    rate = Rate(rates[0], max(rates), rates[-1], training.optimizer.kind) if rates else None
    return Health(_loss(training), _validation(run, training), rate, _reference(training))


def _reference(training: Training) -> Reference | None:
    if (found := training.reference) is None:
        return None
    ours, worse = training.held_out_figure, training.loses_to_reference
    return Reference(found.learner, found.measure, found.figure, ours, worse)


def loss_points(training: Training) -> list[tuple[int, float]]:
    if (curve := training.curve) is None:
        return [(window.start, window.loss) for window in training.windows]
    return list(curve.dense) or [(score.fit_step, score.loss) for score in curve.scores]


def _loss(training: Training) -> Loss | None:
    curve, losses = training.curve, [loss for _, loss in loss_points(training)]
    if curve is not None:
        last = curve.final_loss if len(losses) > 10 else losses[-1]
        return Loss(curve.first_loss, last, curve.baseline, curve.final_error)
    if all(map(math.isnan, losses)):
        return None
    last = mean(losses[-max(len(losses) // 10, 1) :])
    return Loss(losses[0], last, not_judged=training.unsupervised or None)


def _scored(run: Run, training: Training) -> Training:
    """Of optimizers that share a model, only one is credited with its evaluations."""
    partners = (t for t in run.trainings if t.models & training.models and t.overlaps(training))
    return next((t for t in (training, *partners) if t.scorings), training)


def _validation(run: Run, training: Training) -> Validation | None:
    training = _scored(run, training)
    scorings = training.validations or training.scorings
    if not training.curves:
        # An agent's actions may be compared with something too, on the way to its next step.
        scorings = [e for e in scorings if not e.training or e.fit_step >= training.steps]
    if not scorings:
        # The script has a measure of its own, from which we have no figure.
        labelled = [e for e in training.evaluations if e.labelled and e.use != "trained on"]
        return (
            Validation(None, None, None, None, not is_training_set(labelled[-1]))
            if labelled
            else None
        )
    last = scorings[-1]

    def loss_of(evaluation: Evaluation) -> float | None:
        """In the units of the training's loss: the script may sum where we take a mean."""
        return evaluation.script_loss if last.loss is None else evaluation.loss

    series = training.validation_series if last in training.validation_series else [last]
    best = min((loss for e in series if (loss := loss_of(e)) is not None), default=None)
    unshown = training.curve is None and last.loss is not None and len(training.curves) == 1
    trained = training.curves[0].final_loss if unshown else None
    return Validation(loss_of(last), best, last.error, trained, not is_training_set(last))


def trouble_of(run: Run, training: Training) -> Trouble | None:
    if training.is_range_test or lost_search(run, training):
        return None
    if training.ruined:
        ending = figure(training.windows[-1].loss)
        return Trouble(f"the loss ended at {ending}", Harm.BLOW_UP)
    if training.steps < MIN_STEPS_TO_JUDGE:
        return None
    if training.at_chance:
        return Trouble("the model does no better than a constant prediction", Harm.STALL)
    curve, last = training.curve, _scored(run, training).last_validation
    if curve is None:
        return None
    if training.poor(min(MODEST_SKILL, curve.best - SKILL_LOST)):
        return Trouble("the model lost much of what it had learnt", Harm.BLOW_UP)
    if last is not None and last.count >= MIN_LABELS and (text := _bad_validation(curve, last)):
        return Trouble(text, Harm.VALIDATION)
    if (cheap := _reference(training)) and cheap.model_is_worse and cheap.model is not None:
        return Trouble(f"{cheap}, and yours {cheap.scores(cheap.model)}", Harm.VALIDATION)
    return None


def _bad_validation(curve: Curve, last: Evaluation) -> str:
    trained = curve.final_error
    if last.error is not None and trained is not None and last.error > trained + WIDE_GAP:
        return f"validation is {percent(last.error)} wrong, and training {percent(trained)}"
    if no_better_than_constant(last):
        return "in validation the model does no better than a constant prediction"
    return ""
