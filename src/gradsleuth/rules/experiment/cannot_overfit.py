from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, listed, percent
from gradsleuth.rules.experiment.results import experiments, failures, proven
from gradsleuth.rules.rule import Harm, NotChecked, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import Overfit

# A model that got further on the whole dataset is limited by noise or by design, not broken.
FAILING_SKILL = 0.2


@rule(
    "symptom",
    subject=experiments(Overfit),
    needs=("experiments",),
    harms=Harm.STALL,
    explains=("constant-prediction",),
    checklist="overfits a small batch",
)
def cannot_overfit(run: Run, code: Code) -> Iterator[Finding]:
    """The model cannot fit one small batch, at any reasonable learning rate.

    A sound model memorises 10 to 100 rows in a few hundred steps, even with random labels. One that
    cannot has lost its input on the way, or cannot reach its targets. More data or a longer run
    will not help. `diagnose` tries Adam at four rates, from the first weights.

    The fit is judged on the predictions, so it is silent on losses with a floor above 0: smoothing,
    soft targets and penalties. It is also silent on a model with too few weights to memorise the
    batch, and on one whose real training made progress.

    To find the fault, follow one batch through the model, and see where its rows stop differing
    or where the output's range stops covering the targets.

    ```diff
    - features = self.body(x).mean(dim=0).expand(len(x), -1)
    + features = self.body(x)
    ```
    """
    for test in failures(run, Overfit):
        training = run.training(test.fit)
        if training is None or training.curve is None or not training.poor(FAILING_SKILL):
            raise NotChecked(f"{test.summary}; but the real run has not been seen to fail")
        fitted = max(test.fitted or 0.0, 0.0)
        models = [run.models[p.model].site for p in training.params if p.model in run.models]
        found = finding(
            "warning",
            f"the model cannot fit even one batch of {test.rows} rows",
            code.at(training.curve.site, "this loss cannot be brought down"),
            code.at(models[0], "the model is built here") if models else None,
            seen=f"{test.steps} steps of Adam at each of {listed(map(figure, sorted(test.rates)))} "
            f"removed at best {percent(fitted)} of a constant prediction's error",
            help="the fault is in the model or the loss, not the amount of data: "
            "look for the layer after which all rows are alike",
            fit=test.fit,
            step=training.optimizer.last_step,
            rows=test.rows,
            fitted=fitted,
        )
        yield proven(found, "share of the error on one batch that can be removed", fitted)
