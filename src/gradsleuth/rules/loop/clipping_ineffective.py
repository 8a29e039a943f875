import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.repairs.loop import own_call, stepped, usual_cycle, with_guard
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, Keyword, Move, Remove, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.loop import Clip
from gradsleuth.trace.plan import Intervention

_BETWEEN = "move the clipping to between the backward pass and the step"
# For each timing: what is wrong, the label, and the remedy.
_FAULTS = {
    "before backward": ("before they are computed", "the gradients do not exist yet", _BETWEEN),
    "after step": ("after the step has used them", "the step has been taken already", _BETWEEN),
    "scaled": (
        "while GradScaler's factor is still on them",
        "this compares the limit with scaled gradients",
        "call the scaler's `unscale_(optimizer)` before clipping",
    ),
    "empty": (
        "through an iterator that is already used up",
        "this is given no parameters",
        "pass `model.parameters()` afresh, or keep them in a list",
    ),
}


def _clips(run: Run) -> list[Seen[Clip]]:
    calls = present(run.events(Clip), "no call that clips gradients was seen")
    return observed((seen for seen in calls if seen.count >= MIN_REPEATS), "it clips too seldom")


@rule(
    "fact",
    subject=_clips,
    needs=("clipping", "scaler"),
    explains=("exploding-gradients",),
    live=True,
    mending=Mending(interventions=(Intervention("clip"),)),
    advice=(
        Advice(
            LIGHTNING,
            "pass `gradient_clip_val` to the Trainer, or clip in `on_before_optimizer_step`: "
            'Lightning runs backward after `training_step` has returned; under "16-mixed", '
            "neither works with `fused=True` in the optimizer",
            always=True,
        ),
    ),
    charts=("gradients", "loss"),
)
def clipping_ineffective(run: Run, code: Code) -> Iterator[Finding]:
    """Gradients are clipped at a point where it cannot do its job.

    Clipping must come after the last backward and before the step, after `unscale_` if there is a
    GradScaler, and on parameters that are really passed: a generator serves only once.

    Silent on a limit that is never reached, and on a call that only measures the norm.

    ```diff
    - clip_grad_norm_(model.parameters(), 1.0)
      loss.backward()
    + clip_grad_norm_(model.parameters(), 1.0)
      optimizer.step()
    ```
    """
    by_site: defaultdict[int, list[Seen[Clip]]] = defaultdict(list)
    for seen in run.events(Clip):
        by_site[seen.event.site].append(seen)
    for site, calls in by_site.items():
        wrong = [s for s in calls if s.event.timing in _FAULTS and not s.event.covered]
        timely = sum(seen.count for seen in calls if seen.event.timing == "on time")
        worst = max(wrong, key=lambda seen: seen.count, default=None)
        if worst is None or worst.count < max(MIN_REPEATS, 2 * timely):
            continue
        fault, label, remedy = _FAULTS[worst.event.timing]
        yield finding(
            "error",
            f"gradients are clipped {fault}",
            code.at(site, label),
            code.at(worst.event.step_site, "so this step is not clipped as meant"),
            seen=f"this happened on {worst.count:,} of {run.steps:,} steps",
            help=remedy,
            step=worst.first,
            timing=worst.event.timing,
        )


@clipping_ineffective.remedy
def _clip_in_time(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    clip, timing = project.call(found.span), found.evidence["timing"]
    step = own_call(project, usual_cycle(run, run.main_training).site, "step")
    if clip is None or not clip.args:
        return
    if timing == "empty":
        for source in origins(project, clip.args[0]):
            if tree.called(source) in ("parameters", "chain", "filter"):
                kept = Replace(source, f"list({tree.text(source)})")
                yield edit("keep the parameters in a list", kept)
    elif step is None:
        yield from _by_lightning(project, clip)
    elif timing == "scaled" and (scaler := tree.receiver(step)):
        code = f"{tree.text(scaler)}.unscale_({tree.text(stepped(step))})"
        yield edit(f"call `{code}` before clipping", Before(clip, code))
    elif tree.scope(step) is tree.scope(clip):
        yield edit("clip just before the step", Move(with_guard(clip), step, after=False))


def _by_lightning(project: Project, clip: ast.Call) -> Iterator[Edit]:
    function, limit = tree.scope(clip), tree.argument(clip, 1, "max_norm", "clip_value")
    if getattr(function, "name", "") != "training_step" or limit is None:
        return
    taken_out = Remove(with_guard(clip))
    trainers = project.calls("Trainer")
    if tree.number(limit) is not None and tree.called(clip) == "clip_grad_norm_" and trainers:
        limits = (Keyword(call, "gradient_clip_val", tree.text(limit)) for call in trainers)
        yield edit("let Lightning clip, with `gradient_clip_val`", taken_out, *limits)
    hook = f"\ndef on_before_optimizer_step(self, optimizer):\n    {tree.text(clip)}"
    yield edit("clip in `on_before_optimizer_step`", taken_out, After(function, hook))
