import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.repairs.loop import (
    CLIPPING,
    differentiated,
    own_call,
    stepped,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import Before, Edit, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Autocast

# With no weight this wide, an accelerator spends longer on the casts than it saves.
MIN_WIDTH = 128
# Float16's smallest value is 6e-8. Gradients of a few times that keep only a bit or two.
UNDERFLOW = 5e-7


def _autocasts(run: Run) -> list[Autocast]:
    return present((seen.event for seen in run.events(Autocast)), "autocast was not used")


def _smallest_gradients(training: Training) -> list[float]:
    # Late gradients are small because the loss is, and losing them does no harm.
    early = [a.layers for a in training.activations if 2 * a.fit_step < training.steps]
    sizes = [[x.half_gradient for x in layers if x.half_gradient is not None] for layers in early]
    smallest = [min(sample) for sample in sizes if sample]
    return smallest if len(smallest) >= MIN_REPEATS else []


def _half_gradients(run: Run) -> list[Autocast]:
    halves = present((e for e in _autocasts(run) if e.dtype == "float16"), "float16 was not used")
    measured = any(map(_smallest_gradients, run.trainings))
    return observed((e for e in halves if e.scaled or measured), "no gradient was measured")


@rule("fact", subject=_autocasts, needs=("modes",), advice=(Advice(TRAINER, at=("bf16", "fp16")),))
def amp_no_benefit(run: Run, code: Code) -> Iterator[Finding]:
    """Autocast is on where it makes training slower.

    The hardware has no instructions for the dtype, so every op converts; or the model is so narrow
    that an accelerator spends more on the casts than it saves. It is a note: time it both ways.

    Silent on bfloat16 on a CPU that has it.

    ```diff
    - with torch.autocast("cpu", dtype=torch.float16):
    -     logits = model(x)
    + logits = model(x)
    ```
    """
    width = max(
        (min(p.shape[:2]) for p in run.params.values() if len(p.shape) > 1), default=MIN_WIDTH
    )
    for event in _autocasts(run):
        if event.native is False:
            seen = f"this {event.device} has no {event.dtype} arithmetic, so it is emulated"
        elif event.device != "cpu" and width < MIN_WIDTH:
            seen = f"no layer is wider than {width}, so the casts cost more than they save"
        else:
            continue
        yield finding(
            "note",
            f"{event.dtype} autocast is likely to slow this training down",
            labelled(code.context_around(event.site, "autocast"), "autocast is switched on here"),
            code.at(event.site, "for this pass"),
            seen=seen,
            help="time an epoch without autocast, and keep whichever is faster",
        )


@rule(
    "fact",
    subject=_half_gradients,
    needs=("layers", "modes", "dataflow"),
    harms=Harm.STALL,
    charts=("gradients", "loss"),
    checklist="gradient sizes",
)
def amp_missing_scaler(run: Run, code: Code) -> Iterator[Finding]:
    """Float16 gradients underflow, and nothing scales the loss.

    Float16 cannot hold anything below 6e-8, so small gradients become zero on their way back.

    Silent with a `GradScaler`, with bfloat16, and where the gradients are large enough.

    ```diff
    - loss.backward()
    - optimizer.step()
    + scaler.scale(loss).backward()
    + scaler.step(optimizer)
    + scaler.update()
    ```
    """
    unscaled = [e for e in _autocasts(run) if e.dtype == "float16" and not e.scaled]
    for training in run.trainings if unscaled else ():
        smallest = _smallest_gradients(training)
        if not smallest or (size := statistics.median(smallest)) > UNDERFLOW:
            continue
        site = unscaled[0].site
        yield finding(
            "warning",
            "float16 gradients underflow, and there is no loss scaling",
            labelled(code.context_around(site, "autocast"), "this computes in float16"),
            code.at(site, "so the gradients of this pass are float16 too"),
            seen=f"in one layer the typical gradient is {figure(size)}, and float16 ends at 6e-8",
            help="use `torch.amp.GradScaler`, or autocast to bfloat16",
            step=training.optimizer.first_step,
            fit=training.id,
            gradient=size,
        )


@amp_missing_scaler.remedy
def _scale_the_loss(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training = training_of(run, found)
    cycle = usual_cycle(run, training)
    step, backward = (
        own_call(project, cycle.site, "step"),
        own_call(project, cycle.backward_site, "backward"),
    )
    loss, loops = differentiated(backward) if backward else None, tree.loops(step)
    if (
        step
        and loss
        and loops
        and tree.scope(loss) is tree.scope(step)
        and not project.calls(*CLIPPING)
    ):
        scaler, device = fresh(step, "scaler", "grad_scaler"), _autocasts(run)[0].device
        built = f'{scaler} = {spell(step, "torch.amp.GradScaler")}("{device}")'
        stepping = f"{scaler}.step({tree.text(stepped(step))})\n{scaler}.update()"
        yield edit(
            "scale the loss with a GradScaler",
            Before(loops[-1], built),
            Replace(loss, f"{scaler}.scale({tree.text(loss)})"),
            Replace(tree.statement(step), stepping),
        )
    if dtype := tree.argument(project.call(found.span), 1, "dtype"):
        yield edit(
            "use bfloat16, which needs no scaling", Replace(dtype, spell(dtype, "torch.bfloat16"))
        )
