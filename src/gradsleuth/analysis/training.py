"""One training run: an optimizer, its loss, its validation, and how well it learnt."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.analysis.progress import fall, gives_one_output
from gradsleuth.analysis.skill import Curve, mean
from gradsleuth.trace.experiments import Reference
from gradsleuth.trace.loop import Window
from gradsleuth.trace.measures import TRAINED_SHARE, Activations, Evaluation, Inputs, Loader, Score
from gradsleuth.trace.models import Optimizer, Param, Update

# Below this, a run that has learnt nothing yet may merely be short.
MIN_STEPS_TO_JUDGE = 60
# Below this skill, with its noise added, the model does no better than a constant.
CHANCE_SKILL = 0.04
# Constant targets, such as a GAN's, leave a baseline that only rounding keeps above zero.
MIN_BASELINE = {"classes": 0.02, "binary": 0.005}
# A loss this many times the baseline is beyond any slow start.
RUINED = 100.0
# Two losses whose ratio stays within this factor are one loss in two units.
PROPORTIONAL = 1.01
# A rate that grows by this factor, and steadily, is a range test that diverges on purpose.
RANGE_TEST_GROWTH = 100.0
# A model with less skill than this, in training or in validation, is worth a closer look.
MODEST_SKILL = 0.5
# A network loses to the reference by this factor, and by this share of a constant's figure.
REFERENCE_FACTOR, REFERENCE_SHARE = 1.25, 0.03
# In standard errors of the difference between the two.
REFERENCE_SIGNIFICANT = 2.5
# A loss of unknown form may have a large floor, so this much of a skill is asked of its fall.
FALLIBLE = 1 / 3
# Weights that begin with this many times a constant's loss shed most of it without learning.
FAR_OFF = 2.0
# Noise, and finding the best constant, can take this share off a first loss.
LUCK = 0.25
OWN_LOSS = "the loss is not a plain supervised one"


@dataclass(frozen=True)
class Training:
    optimizer: Optimizer
    params: tuple[Param, ...]
    windows: tuple[Window, ...]
    scores: tuple[Score, ...]
    updates: tuple[Update, ...]
    activations: tuple[Activations, ...]
    evaluations: tuple[Evaluation, ...]
    inputs: Inputs | None
    loader: Loader | None
    # Backward passes in the usual step.
    accumulation: int
    # Why skill says nothing about this run; empty if it does.
    unsupervised: str = ""
    reference: Reference | None = None

    @property
    def id(self) -> int:
        return self.optimizer.id

    @property
    def steps(self) -> int:
        return self.optimizer.steps

    @property
    def settings(self) -> tuple[object, ...]:
        """What a search over hyperparameters would vary."""
        groups = [(g.lr, g.momentum, g.weight_decay) for g in self.optimizer.groups]
        shapes = [param.shape for param in self.params]
        return self.optimizer.kind, *groups, *shapes, self.inputs and self.inputs.batch_rows

    @property
    def models(self) -> set[int]:
        return {param.model for param in self.params} - {0}

    def overlaps(self, other: "Training") -> bool:
        """Whether the two were under way at the same time."""
        pair = (self.optimizer, other.optimizer)
        return max(o.first_step for o in pair) < min(o.last_step for o in pair)

    def step_of(self, fit_step: int) -> int:
        """This optimizer's step, counted over the whole run."""
        earlier = [window for window in self.windows if window.start <= fit_step]
        return earlier[-1].step + fit_step - earlier[-1].start if earlier else fit_step

    @cached_property
    def curves(self) -> list[Curve]:
        by_site = defaultdict(list)
        for score in self.scores:
            if math.isfinite(score.baseline):
                by_site[score.site].append(score)
        curves = [Curve(tuple(scores), self._dense(scores)) for scores in by_site.values()]
        return [c for c in curves if c.baseline > MIN_BASELINE.get(c.kind, 0.0)]

    def _dense(self, scores: list[Score]) -> tuple[tuple[int, float], ...]:
        single = {w.start: w.loss for w in self.windows if w.steps == 1 and w.loss > 1e-3}
        ratios = sorted(s.loss / single[s.fit_step] for s in scores if s.fit_step in single)
        if len(ratios) < 4 or not ratios[-1] < PROPORTIONAL * ratios[0]:
            return ()
        return tuple((window.start, window.loss * ratios[0]) for window in self.windows)

    @cached_property
    def gauge(self) -> Curve | None:
        """The supervised loss that was learnt best: a run has failed only if all of them have.

        Under a loss of the script's own it is a part of that, or our nearest measure.
        """
        if self.unsupervised not in ("", OWN_LOSS):
            return None
        return max(self.curves, key=lambda c: (not math.isnan(c.final), c.final), default=None)

    @property
    def curve(self) -> Curve | None:
        """The gauge, where it is the very loss that the script minimises."""
        return None if self.unsupervised else self.gauge

    @property
    def skill(self) -> float | None:
        return self.curve.final if self.curve else None

    @property
    def is_fresh(self) -> bool:
        return not (self.optimizer.continues or any(param.pretrained for param in self.params))

    @property
    def can_be_judged(self) -> bool:
        """Without a gauge, the first loss of fresh weights stands in for that of a constant."""
        by_its_fall = self.unsupervised == OWN_LOSS and self.is_fresh and bool(self.windows)
        return (self.gauge is not None or by_its_fall) and not self.is_range_test

    def was_falling(self, end: int, share: float) -> bool:
        """Whether the last quarter of the steps up to `end` took this share off the loss."""
        earlier, later = (
            mean([w.loss for w in self.windows if start * end <= w.start < stop * end])
            for start, stop in ((0.5, 0.75), (0.75, 1.0))
        )
        return later < earlier - share * abs(earlier)

    def poor(self, skill: float) -> bool:
        """Whether the run had time to learn, and surely ended below this skill."""
        if self.steps < MIN_STEPS_TO_JUDGE or not self.can_be_judged:
            return False
        if (gauge := self.gauge) is None:
            return gives_one_output(self.activations) or fall(self.windows) < FALLIBLE * skill
        if not self.unsupervised:
            return gauge.below(skill)
        # The script's loss may ask for something else than our measure does, and get it. Its fall
        # says so unless it began far off, and so do the decisions.
        fell = gauge.first_loss < FAR_OFF * gauge.baseline and fall(self.windows) > max(skill, LUCK)
        return gauge.below(skill) and not fell and not gauge.decides_better_than(skill)

    @property
    def at_chance(self) -> bool:
        return self.curve is not None and self.poor(CHANCE_SKILL)

    @property
    def modest(self) -> bool:
        last = self.last_validation
        held_out = validation_skill(last) if last is not None and self.curve else None
        long_enough = self.steps >= MIN_STEPS_TO_JUDGE
        return self.poor(MODEST_SKILL) or (long_enough and (held_out or 1) < MODEST_SKILL)

    @property
    def held_out_figure(self) -> float | None:
        """The last validation's, by the reference's measure."""
        last = self.last_validation
        if last is None or self.reference is None:
            return None
        return last.error if self.reference.measure == "error" else last.loss

    @property
    def loses_to_reference(self) -> bool:
        """Whether a cheap learner does clearly better on the held-out rows."""
        reference, ours, last = self.reference, self.held_out_figure, self.last_validation
        if reference is None or ours is None or last is None or self.is_range_test:
            return False
        # A squared error's spread is about 1.4 times its mean, and an absolute one's is less.
        variance = ours * (1 - ours) if reference.measure == "error" else 2 * ours * ours
        noise = math.sqrt(reference.noise**2 + variance / max(last.count, 1))
        margin = max(REFERENCE_SIGNIFICANT * noise, REFERENCE_SHARE * reference.baseline)
        learnt = reference.figure + REFERENCE_SIGNIFICANT * reference.noise < reference.baseline
        return learnt and ours > max(reference.figure + margin, REFERENCE_FACTOR * reference.figure)

    @property
    def lost(self) -> bool:
        """Whether the loss ended as NaN or Inf."""
        return bool(self.windows) and all(not math.isfinite(w.loss) for w in self.windows[-2:])

    @property
    def diverged(self) -> bool:
        """Like `lost`, but not for a loss that was never read."""
        return self.lost and (bool(self.scores) or not all(math.isnan(w.low) for w in self.windows))

    @property
    def ruined(self) -> bool:
        """Whether the loss ended as NaN, or so far above its start that no length would help."""
        astray = self.curve is not None and any(
            window.loss > RUINED * self._level > 0 for window in self.windows[-1:]
        )
        return (self.lost or astray) and not self.is_range_test

    def blow_up(self, growth: float) -> Window | None:
        """Where the loss first grew to a multiple of both its first value and the baseline."""
        # A jump from a calm loss straight to Inf comes from an op or from the data.
        grown = (w for w in self.windows[1:] if math.inf > w.high > growth * self._level > 0)
        return next(grown, None)

    @cached_property
    def _level(self) -> float:
        start = self.windows[0].loss if self.windows else math.nan
        return max(start, self.curve.baseline * self._loss_scale if self.curve else start)

    @property
    def _loss_scale(self) -> float:
        """The script's own loss, over ours."""
        first = self.curve.first_loss if self.curve else 0.0
        return self.windows[0].loss / first if first > 0 else 1.0

    @cached_property
    def rates(self) -> list[tuple[Window, float]]:
        """The largest learning rate of any group, along the run."""
        return [(window, max(window.lr)) for window in self.windows if window.lr]

    @cached_property
    def peak_rate(self) -> float:
        return max((rate for _, rate in self.rates), default=0.0)

    @cached_property
    def is_range_test(self) -> bool:
        rates = [rate for _, rate in self.rates]
        if len(rates) < 4 or rates[0] <= 0 or rates != sorted(rates):
            return False
        # A linear warm-up is past half its end by mid-way, and an exponential sweep is not near it.
        return rates[-1] > RANGE_TEST_GROWTH * rates[0] and rates[len(rates) // 2] < rates[-1] / 4

    @cached_property
    def scorings(self) -> list[Evaluation]:
        """The evaluations whose output met labels."""
        return [
            evaluation
            for evaluation in self.evaluations
            if evaluation.use != "trained on"
            and (evaluation.count or evaluation.script_loss is not None)
        ]

    @cached_property
    def validations(self) -> list[Evaluation]:
        """Those on rows that were not trained on, from every line."""
        return [evaluation for evaluation in self.scorings if not is_training_set(evaluation)]

    @cached_property
    def validation_series(self) -> list[Evaluation]:
        """The validations of the line that made the most."""
        by_line = defaultdict(list)
        for evaluation in self.validations:
            by_line[evaluation.site, evaluation.loader].append(evaluation)
        return max(reversed(by_line.values()), key=len, default=[])

    @property
    def last_validation(self) -> Evaluation | None:
        """The latest, if it came late enough to speak for the finished model."""
        last = self.validations[-1] if self.validations else None
        return last if last is not None and 2 * last.fit_step >= self.steps else None

    @property
    def steps_per_epoch(self) -> float | None:
        inputs, groups = self.inputs, max(self.accumulation, 1)
        if self.loader is not None and self.loader.length:
            return self.loader.length / groups
        if inputs is not None and inputs.whole and inputs.batch_rows:
            return max(math.ceil(inputs.distinct_rows / inputs.batch_rows) / groups, 1)
        return None


def is_training_set(evaluation: Evaluation) -> bool:
    return evaluation.rows > 0 and evaluation.trained_rows >= TRAINED_SHARE * evaluation.rows


def validation_loss(evaluation: Evaluation) -> float | None:
    return evaluation.loss if evaluation.script_loss is None else evaluation.script_loss


def validation_skill(evaluation: Evaluation) -> float | None:
    if evaluation.loss is None or not evaluation.baseline:
        return None
    return 1 - evaluation.loss / evaluation.baseline


def no_better_than_constant(evaluation: Evaluation) -> bool:
    """A classifier that is mostly right, but too sure of itself, does better despite its loss."""
    skill, error, labels = validation_skill(evaluation), evaluation.error, evaluation.labels
    if skill is None or skill >= CHANCE_SKILL:
        return False
    # Without the counts of the classes, a constant is taken to be right half of the time.
    blind = 1 - max(labels) / sum(labels) if any(labels) else 0.5
    return error is None or error >= (1 - CHANCE_SKILL) * blind
