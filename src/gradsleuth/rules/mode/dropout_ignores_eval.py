import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import evaluations, models_with_modes, observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Change, Edit, Keyword, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import AttentionDropout
from gradsleuth.trace.measures import Evaluation


def _in_eval_mode(run: Run) -> list[Evaluation]:
    if not run.events(AttentionDropout):
        models_with_modes(run)
    found = (seen for seen in evaluations(run) if seen.fit_step and not seen.training)
    return observed(found, "the trained model was not seen in eval mode")


@rule(
    "fact",
    subject=_in_eval_mode,
    needs=("evaluations", "functional dropout"),
    harms=Harm.VALIDATION,
    live=True,
)
def dropout_ignores_eval(run: Run, code: Code) -> Iterator[Finding]:
    """Dropout stays active although the model is in eval mode.

    `F.dropout` is on by default, and knows nothing of the module that calls it. The `dropout_p` of
    `scaled_dot_product_attention`, and a Dropout layer built inside `forward`, ignore `eval()` too.

    Silent on Monte Carlo dropout, where one input goes through several times, and on other kinds
    of sampling.

    ```diff
    - x = F.dropout(x, 0.5)
    + x = F.dropout(x, 0.5, training=self.training)
    ```
    """
    attention = _unconditional_attention_dropout(run, code)
    dropping = [
        (seen, site)
        for seen in run.evaluations
        if seen.fit_step and not seen.training
        if (
            site := seen.functional_dropout_site or (seen.random and not seen.dropout and attention)
        )
    ]
    sampled = {run.place(site) for seen, site in dropping if seen.repeated}
    for seen, site in dropping:
        span = code.at(site, "this drops units in eval mode too")
        on_purpose = site != attention and code.argument(span, 2, "training") is not None
        if run.place(site) in sampled or seen.use == "trained on":
            continue
        if seen.use == "scored" or not on_purpose:
            yield finding(
                "error",
                "dropout stays active in eval mode",
                span,
                code.at(seen.site, "so this evaluation is random"),
                seen=f"it dropped units while the model was in eval mode, after step {seen.step:,}",
                help="pass a `dropout_p` of 0.0 unless `self.training`"
                if site == attention
                else "pass `training=self.training`, or keep an `nn.Dropout` as an attribute",
                step=seen.step,
            )


@dropout_ignores_eval.remedy
def _follow_the_mode(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    call = project.call(found.span)
    if call is None or tree.enclosing(call, ast.ClassDef) is None:
        return
    if isinstance(applied := tree.parent(call), ast.Call) and applied.func is call:
        call = applied
    change: Change = Keyword(call, "training", "self.training")
    if (share := tree.argument(call, None, "dropout_p")) is not None:
        change = Replace(share, f"{tree.atom(share)} if self.training else 0.0")
    elif isinstance(call.func, ast.Call) and call.args:
        given = [call.args[0], tree.argument(call.func, 0, "p")]
        name = spell(call, f"torch.nn.functional.{tree.called(call.func).lower()}")
        arguments = ", ".join(map(tree.text, filter(None, given)))
        change = Replace(call, f"{name}({arguments}, training=self.training)")
    elif (flag := tree.argument(call, 2)) is not None:
        change = Replace(flag, "self.training")
    yield edit("drop units only when `self.training` is set", change)


def _unconditional_attention_dropout(run: Run, code: Code) -> int:
    """Attention is not watched in eval mode, so its source must show that the rate is fixed."""
    for seen in run.events(AttentionDropout):
        span = code.at(seen.event.site)
        function, rate = code.function(span), code.argument(span, 4, "dropout_p")
        fixed = isinstance(rate, ast.Constant | ast.Attribute)
        if fixed and function is not None and "training" not in ast.unparse(function):
            return seen.event.site
    return 0
