from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count
from gradsleuth.rules.names import model_name
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Evaluation


@rule("evaluations", "parameters", "provenance", "updates", whole_run=True)
def evaluating_untrained_model(run: Run, code: Code) -> Iterator[Finding]:
    """The model under evaluation is not the one that was trained.

    It has the same layers, but it was built or copied anew and the trained weights were never
    loaded into it.

    Silent on a baseline before training or beside the trained model, on averaged copies, and on
    teachers.
    """
    evaluations = run.all(Evaluation)
    for last in {e.model: e for e in evaluations}.values():
        trained = [t for t in run.trainings if any(p.model == last.unlike for p in t.params)]
        if not last.unlike or not trained or last.fate not in ("scored", "read"):
            continue
        end = trained[-1].optimizer.last_step
        if last.step <= end or any(p.changed for p in run.params.values() if p.model == last.model):
            continue
        twins = [e for e in evaluations if e.model == last.unlike and e.step > end]
        if any(e.first_input == last.first_input for e in twins):
            continue
        name = model_name(run, code, last.model, last.site)
        yield finding(
            "error",
            f"`{name}` is evaluated with weights that were never trained",
            code.at(
                run.models[last.model].site, "this model is new, and nothing is loaded into it"
            ),
            code.at(last.site, "it is evaluated here"),
            code.at(run.models[last.unlike].site, "while this one was trained"),
            seen=f"its weights have nothing of the {count(trained[-1].steps, 'step')} of training in them",
            help="evaluate the trained model, or load its `state_dict()` into this one",
            step=last.step,
        )
