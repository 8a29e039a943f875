from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Evaluation


@rule("evaluations", "functional dropout", live=True)
def dropout_ignores_eval(run: Run, code: Code) -> Iterator[Finding]:
    """Dropout stays active although the model is in eval mode.

    `F.dropout` is on by default, and knows nothing of the module that calls it. A Dropout layer
    that is built inside `forward` is just as deaf to `eval()`.

    Silent on Monte Carlo dropout, where one input goes through several times, and on other kinds
    of sampling.
    """
    evaluations = [e for e in run.all(Evaluation) if e.functional_dropout_site and e.fit_step]
    sampled = {run.place(e.functional_dropout_site) for e in evaluations if e.repeated}
    for seen in evaluations:
        span = code.at(seen.functional_dropout_site, "this drops units in eval mode too")
        on_purpose = code.argument(span, 2, "training") is not None
        if run.place(seen.functional_dropout_site) in sampled or seen.fate == "trained on":
            continue
        if seen.fate == "scored" or not on_purpose:
            yield finding(
                "error",
                "dropout stays active in eval mode",
                span,
                code.at(seen.site, "so this evaluation is random"),
                seen=f"it dropped units while the model was in eval mode, after step {seen.step:,}",
                help="pass `training=self.training`, or keep an `nn.Dropout` as an attribute",
                step=seen.step,
            )
