from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, is_training_set
from gradsleuth.findings import Finding
from gradsleuth.phrases import count, listed
from gradsleuth.rules.names import model_name
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import Pass
from gradsleuth.trace.measures import Evaluation

# An unscored pass on more steps than this is a part of the training method, as in self-training.
STEP_SHARE = 0.25


@rule("evaluations", "inputs", "graphs", "functional dropout", live=True)
def validating_in_train_mode(run: Run, code: Code) -> Iterator[Finding]:
    """Held-out rows are evaluated with Dropout or BatchNorm still in train mode.

    Dropout makes the score random and too low. BatchNorm makes each row's result depend on its
    batch, and folds the held-out data into its running statistics, even under `no_grad`.

    Silent on Monte Carlo dropout, on `update_bn`, on passes that feed the training loss, and on
    models with no such layer.
    """
    for training in run.trainings:
        for seen in {
            e.site: e for e in training.evaluations if _held_out(run, training, e)
        }.values():
            layers = listed(["Dropout"] * seen.dropout + ["BatchNorm"] * seen.batch_norm)
            absorbed = "; BatchNorm's running statistics absorbed them" * seen.batch_norm
            name = model_name(run, code, seen.model, seen.site)
            yield finding(
                "error",
                f"the model is evaluated in train mode, with {layers} active",
                code.at(seen.site, "this runs in train mode"),
                seen=f"{count(seen.batches, 'batch', 'batches')} of held-out rows "
                f"went through it after step {seen.step:,}{absorbed}",
                help=f"call `{name}.eval()` before evaluating, and `{name}.train()` before training again",
                step=min(e.step for e in training.evaluations if e.site == seen.site),
                fit=training.id,
                absorbed=seen.batch_norm,
            )


def _held_out(run: Run, training: Training, seen: Evaluation) -> bool:
    if not seen.training or not (seen.dropout or seen.batch_norm) or not seen.fit_step:
        return False
    if seen.repeated or is_training_set(seen) or not training.curves:
        return False
    if any(e.site == seen.site and e.fate == "trained on" for e in training.evaluations):
        return False
    if seen.fate == "scored":
        return True
    if seen.fate != "read" or training.unsupervised:
        return False
    steps = {e.step for e in training.evaluations if e.site == seen.site}
    passes = sum(s.count for s in run.events(Pass) if s.event.site == seen.site) / seen.batches
    # A method that runs on every step is known as such only once there have been a few.
    return max(passes, len(steps)) <= STEP_SHARE * training.steps
