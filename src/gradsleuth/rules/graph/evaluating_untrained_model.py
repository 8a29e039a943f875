import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import count
from gradsleuth.rules.names import model_name
from gradsleuth.rules.repairs.loop import name_at
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import evaluations
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import After, Change, Edit, Remove, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Evaluation
from gradsleuth.trace.models import Load


@rule(
    "fact",
    subject=evaluations,
    needs=("evaluations", "parameters", "provenance", "updates"),
    harms=Harm.VALIDATION,
    whole_run=True,
    checklist="training against validation",
)
def evaluating_untrained_model(run: Run, code: Code) -> Iterator[Finding]:
    """The model under evaluation is not the one that was trained.

    It has the same layers, but it was built or copied anew and the trained weights were never
    loaded into it. Or a checkpoint from before the training was loaded over them.

    Silent on a baseline before training or beside the trained model, on averaged copies, and on
    teachers.

    ```diff
      best = Net()
    + best.load_state_dict(torch.load("best.pt"))
      evaluate(best)
    ```
    """
    evaluations = run.all(Evaluation)
    for last in {e.model: e for e in evaluations}.values():
        trained = [t for t in run.trainings if any(p.model == last.unlike for p in t.params)]
        if not last.unlike or not trained or last.use not in ("scored", "read"):
            continue
        end = trained[-1].optimizer.last_step
        if last.step < end:
            continue
        if last.unlike == last.model:
            yield _restored(run, code, last)
            continue
        if any(param.changed for param in run.params.values() if param.model == last.model):
            continue
        twins = [e for e in evaluations if e.model == last.unlike and e.step >= end]
        if any(e.first_input == last.first_input for e in twins):
            continue
        name = model_name(run, code, last.model, last.site)
        yield finding(
            "error",
            f"`{name}` is evaluated with weights that were never trained",
            _built(
                code,
                run.models[last.model].site,
                run.models[last.unlike].site,
                "this model is new, and nothing is loaded into it",
            ),
            code.at(last.site, "it is evaluated here"),
            _built(
                code,
                run.models[last.unlike].site,
                run.models[last.model].site,
                "while this one was trained",
            ),
            seen="its weights have nothing of the "
            f"{count(trained[-1].steps, 'step')} of training in them",
            help="evaluate the trained model, or load its `state_dict()` into this one",
            step=last.step,
        )


@evaluating_untrained_model.remedy
def _load_what_was_trained(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    pairs = {(e.model, e.unlike) for e in run.all(Evaluation) if e.unlike not in (0, e.model)}
    for blank, trained in sorted(pairs):
        for new, old in zip(
            *(project.call_stack(run.models[id].site)[::-1] for id in (blank, trained)),
            strict=False,
        ):
            name, source = tree.target(new), name_at(project, new, tree.target(old))
            if name is not None and source is not None and source != tree.text(name):
                code = f"{tree.text(name)}.load_state_dict({source}.state_dict())"
                yield edit(f"load the weights of `{source}` into it", After(new, code))
        for new in project.call_stack(run.models[blank].site):
            olds = project.call_stack(run.models[trained].site)
            if any(tree.same(tree.target(new), tree.target(old)) for old in olds):
                yield edit("evaluate the trained model, not a new one", *_kept(new))


def _kept(new: ast.AST) -> list[Change]:
    name = tree.target(new)
    if name is not None and tree.calls(tree.statement(new), "eval"):
        return [Replace(tree.statement(new), f"{tree.text(name)}.eval()")]
    return [Remove(tree.statement(new))]


def _built(code: Code, site: int, other: int, label: str) -> Span | None:
    """Where a model is built, above any factory that built the other one too."""
    shared = set(code.stack(other))
    return labelled(next((s for s in code.stack(site) if s not in shared), code.at(site)), label)


def _restored(run: Run, code: Code, seen: Evaluation) -> Finding:
    loads = [load.site for load in run.all(Load) if load.step <= seen.step]
    return finding(
        "error",
        f"`{model_name(run, code, seen.model, seen.site)}` is evaluated with its initial weights",
        code.at(loads[-1] if loads else 0, "this restores the weights from before the training"),
        code.at(seen.site, "they are evaluated here"),
        seen=f"after {count(seen.fit_step, 'step')} its weights are exactly as they "
        "were at the start",
        help="update the saved copy of the weights during training",
        step=seen.step,
    )
