import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import evaluations, models_with_modes, observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Change, Edit, Keyword, Replace, Wrap, edit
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
    `scaled_dot_product_attention`, a Dropout layer built inside `forward` and a mask that is drawn
    by hand ignore `eval()` too.

    Silent on Monte Carlo dropout, where one input goes through several times, and on other kinds
    of sampling.

    ```diff
    - x = F.dropout(x, 0.5)
    + x = F.dropout(x, 0.5, training=self.training)
    ```
    """
    attention = _unconditional_dropout(run, code)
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
        by_hand = any(
            s.event.site == site and s.event.by_hand for s in run.events(AttentionDropout)
        )
        if by_hand and not seen.functional_dropout_site and not _is_supervised(run, seen):
            continue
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
                help="drop units only if `self.training`"
                if by_hand and not seen.functional_dropout_site
                else "pass a `dropout_p` of 0.0 unless `self.training`"
                if site == attention
                else "pass `training=self.training`, or keep an `nn.Dropout` as an attribute",
                step=seen.step,
            )


def _is_supervised(run: Run, seen: Evaluation) -> bool:
    """A model that restores what a mask has hidden draws one in evaluation too."""
    training = run.training(seen.fit)
    return training is not None and training.curve is not None and seen.error is not None


@dropout_ignores_eval.remedy
def _follow_the_mode(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    call, product = project.call(found.span), project.node(found.span)
    if isinstance(product, ast.BinOp) and tree.enclosing(product, ast.ClassDef):
        line = tree.statement(product)
        if (name := tree.target(product)) is not None and tree.mentions(line, name):
            yield edit(
                "drop units only when `self.training` is set", Wrap(line, "if self.training:")
            )
        return
    if call is None or tree.enclosing(call, ast.ClassDef) is None:
        return
    if isinstance(applied := tree.parent(call), ast.Call) and applied.func is call:
        call = applied
    change: Change = Keyword(call, "training", "self.training")
    if (share := tree.argument(call, None, "dropout_p")) is not None:
        change = Replace(share, f"{tree.atom(share)} if self.training else 0.0")
    elif isinstance(call.func, ast.Call) and call.args:
        given = [call.args[0], tree.argument(call.func, 0, "p")]
        function = spell(call, f"torch.nn.functional.{tree.called(call.func).lower()}")
        arguments = ", ".join(map(tree.text, filter(None, given)))
        change = Replace(call, f"{function}({arguments}, training=self.training)")
    elif (flag := tree.argument(call, 2)) is not None:
        change = Replace(flag, "self.training")
    yield edit("drop units only when `self.training` is set", change)


def _unconditional_dropout(run: Run, code: Code) -> int:
    """Ops are not watched in eval mode, so the source must show that the rate is fixed."""
    for seen in run.events(AttentionDropout):
        span = code.at(seen.event.site)
        function, rate = code.function(span), code.argument(span, 4, "dropout_p")
        # A mask in a helper outside the model may be switched off by its caller.
        in_method = code.enclosing(span, ast.ClassDef) is not None
        fixed = in_method if seen.event.by_hand else isinstance(rate, ast.Constant | ast.Attribute)
        if fixed and function is not None and "training" not in ast.unparse(function):
            return seen.event.site
    return 0
