import math
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.evidence import moment, which_rows
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import clipping_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged_trainings, judged_with
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.late import AFTERMATH_STEPS, Replayed
from gradsleuth.trace.loop import Window
from gradsleuth.trace.plan import Intervention

# Windows that set the level before a jump, and show it after.
CONTEXT = 15
# The jump must be this far above both that level and the loss at the start of the run.
JUMP = 10.0
ABOVE_START = 2.0
# The run is slow to recover if it stays at this multiple of the level, and has lost this share of
# what it had gained.
STAYS_ABOVE = 2.0
PROGRESS_LOST = 0.25


def _has_context(training: Training) -> bool:
    return len(training.windows) > 2 * CONTEXT and not training.optimizer.rebuilt


@rule(
    "mechanism",
    subject=judged_with(_has_context, "it needs one optimizer with a longer history"),
    needs=("series", "losses"),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("dead-units", "saturated-units"),
    mending=Mending(safe=False, interventions=(Intervention("clip"),)),
)
def loss_spike(run: Run, code: Code) -> Iterator[Finding]:
    """The loss jumps at one step, and the run is slow to recover.

    One bad batch can undo much of the training. The finding names the step, and the batch where a
    loader counts them.

    Silent on warm restarts, on a new phase, and on a jump that the next steps undo.

    ```diff
      loss.backward()  # one batch holds a corrupt row
    + clip_grad_norm_(model.parameters(), 1.0)
      optimizer.step()
    ```
    """
    for training in judged_trainings(run):
        found = first_spike(training)
        if found is None:
            continue
        spike, before, after = found
        blank = Replayed(spike.step, "spike", spike.high)
        near = range(spike.step - AFTERMATH_STEPS, spike.step + spike.steps)
        spikes = (r for r in run.all(Replayed) if r.trouble == "spike" and r.step in near)
        replayed = next((r for r in spikes if r.rows), blank)
        share = f"{replayed.share:.0%} of the loss of step {replayed.step + 1:,}"
        rows = which_rows(replayed.rows, replayed.items)
        yield finding(
            "warning",
            "the loss spikes, and the run is slow to recover",
            *filter(None, [code.at(replayed.site, "the odd values first show here")]),
            code.at(training.optimizer.step_site, "this step did the damage"),
            code.at(
                training.inputs.site if training.inputs else 0, "on a batch that came through here"
            ),
            seen=f"at {moment(spike.step, spike.high_batch)} it jumped from {figure(before)} to "
            f"{figure(spike.high)}, and then stayed near {figure(after)}"
            + (rows and f"; {share} came from {rows}"),
            help="look at that batch for corrupt rows, and clip the gradients",
            step=spike.step,
            fit=training.id,
            batch=spike.high_batch,
            op=replayed.op,
            rows=list(replayed.rows),
            items=list(replayed.items),
        )


def first_spike(training: Training) -> tuple[Window, float, float] | None:
    """Its window, and the loss before and after it."""
    windows = training.windows if _has_context(training) else ()
    start = max(window.loss for window in windows[:3]) if windows else 0.0
    for index in range(CONTEXT, len(windows) - CONTEXT):
        spike, earlier = windows[index], windows[index - CONTEXT : index]
        if not spike.high > ABOVE_START * start:
            continue
        before = statistics.median(window.loss for window in earlier)
        later = [window.loss for window in windows[index + 1 : index + 1 + 2 * CONTEXT]]
        restarted = spike.lr and earlier[0].lr and spike.lr[0] > 2 * earlier[0].lr[0]
        sudden = max(window.high for window in earlier) < spike.high / 4
        if (
            restarted
            or not sudden
            or not 0 < JUMP * before < spike.high
            or not math.isfinite(sum(later))
        ):
            continue
        after = statistics.median(later)
        # After a change of data the loss starts high and falls smoothly. A spike towers over it.
        towers = spike.high > 4 * statistics.median(later[:5])
        if (towers or training.at_chance) and after > max(
            STAYS_ABOVE * before, before + PROGRESS_LOST * (start - before)
        ):
            return spike, before, after
    return None


@loss_spike.remedy
def _clip(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from clipping_edits(run, project, training)
