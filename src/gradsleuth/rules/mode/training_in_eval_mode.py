from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.names import model_name
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import EvalModeStep


@rule("modes", "graphs", "functional dropout", live=True)
def training_in_eval_mode(run: Run, code: Code) -> Iterator[Finding]:
    """The model is trained while in eval mode, so Dropout is off and BatchNorm is frozen.

    Usually validation called `eval()`, and nothing called `train()` afterwards.

    Silent on frozen parts that are kept in eval mode, on teachers, on attacks, and on optimising
    an input.
    """
    events = [s for s in run.events(EvalModeStep) if s.event.whole or s.event.after_evaluation]
    for site in dict.fromkeys(seen.event.site for seen in events):
        own = [seen for seen in events if seen.event.site == site]
        steps, event = sum(seen.count for seen in own), max(own, key=lambda s: s.count).event
        if steps < MIN_REPEATS:
            continue
        first = min(seen.first for seen in own)
        yield finding(
            "error",
            f"the model is trained in eval mode, with {event.layers} switched off",
            code.at(site, "this training pass runs in eval mode"),
            code.at(event.eval_site, "since this call"),
            seen=f"{steps:,} of {run.steps:,} steps were taken in eval mode, from step {first + 1:,} on",
            help=f"call `{model_name(run, code, event.model, site)}.train()` before training"
            + (", and again after each evaluation" if event.after_evaluation else ""),
            step=first,
            fit=event.fit,
            steps=steps,
        )
