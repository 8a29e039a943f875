from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import listed
from gradsleuth.rules.advice import STABLE_BASELINES, TRAINER, Advice
from gradsleuth.rules.evidence import moment, which_rows
from gradsleuth.rules.repairs.data import arrays, model_calls
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import losses_read
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Edit, Replace, edit
from gradsleuth.source.names import full_name, spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import ingredients
from gradsleuth.trace.loop import NonFinite
from gradsleuth.trace.plan import Intervention


@rule(
    "fact",
    subject=losses_read,
    needs=("non-finite",),
    explains=("non-finite",),
    live=True,
    mending=Mending(interventions=(Intervention("fill"),)),
    advice=(
        Advice(TRAINER, at=("train_dataset",)),
        Advice(
            STABLE_BASELINES, "wrap the vectorised environment: `VecCheckNan(env)`", always=True
        ),
    ),
    checklist="input scale",
)
def non_finite_data(run: Run, code: Code) -> Iterator[Finding]:
    """A NaN or an infinity in the inputs or the targets reaches the loss.

    Blank cells and divisions by a zero spread are the usual sources. One such value turns every
    weight into NaN at the next step.

    Silent on missing values that are masked or filled before they are used.

    ```diff
    - x = torch.tensor(frame.values)
    + x = torch.tensor(frame.fillna(frame.median()).values)
    ```
    """
    for event in run.all(NonFinite):
        if event.phase != "data":
            continue
        value, loader = "NaN" if event.value == "nan" else "Inf", run.loaders.get(event.loader)
        columns = f", column {listed(map(str, event.columns))}" if event.columns else ""
        rows = which_rows(event.rows, event.items) or "every row"
        yield finding(
            "error",
            f"the {event.role} hold {value}",
            *filter(None, [code.at(event.origin_site, f"{value} is made here, of finite data")]),
            code.at(event.site, f"{value} goes in here"),
            code.at(loader.site if loader else 0, "from this loader"),
            seen=f"at {moment(event.step, event.batch)}, in {rows}{columns}",
            help="keep the operand away from zero, as with `.clamp(min=1e-8)`, or drop such rows"
            if event.origin_site
            else "fill or drop the missing values when the data is loaded",
            step=event.step,
            fit=event.fit or None,
            role=event.role,
            batch=event.batch,
            columns=list(event.columns),
            op=event.op,
            rows=list(event.rows),
            items=list(event.items),
        )


@non_finite_data.remedy
def _fill_the_gaps(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    """Only in the inputs: a target cannot be made up."""
    site = next(event.site for event in run.all(NonFinite) if event.phase == "data")
    call, description = project.call(site), "fill the missing inputs with 0"
    if found.evidence["role"] != "inputs" or call is None or not call.args:
        return
    for store in arrays(project, call.args[0])[:1]:
        line, name = tree.statement(store), store.id
        parts = ingredients(project, getattr(line, "value", None))
        made_by = next((n for n in map(full_name, parts) if n.startswith(("torch", "numpy"))), "")
        home = "numpy" if made_by.startswith("numpy") else "torch"
        later = [
            s for s in tree.block(line) if tree.same(getattr(tree.target(s), "value", None), store)
        ]
        code = f"{name} = {spell(line, f'{home}.nan_to_num')}({name}, posinf=0.0, neginf=0.0)"
        yield edit(description, After(max([line, *later], key=tree.start), code))
    inputs = [other.args[0] for other in model_calls(run, project, site)]
    yield edit(description, *(Replace(x, f"{tree.atom(x)}.nan_to_num(0, 0, 0)") for x in inputs))
