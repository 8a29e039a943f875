import ast
from collections.abc import Iterator
from itertools import pairwise

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import OWN_LOSS, Training, is_training_set
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import count, listed
from gradsleuth.rules.names import model_name
from gradsleuth.rules.repairs.loop import BACKWARD, model_called, with_parentheses
from gradsleuth.rules.rule import Harm, NotChecked, finding, rule
from gradsleuth.rules.subjects import evaluations, models_with_modes, observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import After, Before, Change, Edit, Replace, edit
from gradsleuth.source.names import fresh
from gradsleuth.source.project import Project
from gradsleuth.source.search import binding
from gradsleuth.trace.loop import Pass
from gradsleuth.trace.measures import Evaluation

# An unscored pass on more steps than this is a part of the training method, as in self-training.
STEP_SHARE = 0.25


def _evaluated_with_modes(run: Run) -> list[Evaluation]:
    """Those whose mode was right. One in train mode that was let pass is no proof of anything."""
    models_with_modes(run)
    used = [seen for seen in evaluations(run) if seen.use != "trained on"]
    if any((seen.dropout or seen.batch_norm) and not is_training_set(seen) for seen in used):
        raise NotChecked("rows went through the model in train mode, for a purpose that is unclear")
    return observed((seen for seen in used if not is_training_set(seen)), "no validation was seen")


@rule(
    "fact",
    subject=_evaluated_with_modes,
    needs=("evaluations", "inputs", "graphs", "functional dropout"),
    harms=Harm.VALIDATION,
    live=True,
    checklist="training against validation",
)
def validating_in_train_mode(run: Run, code: Code) -> Iterator[Finding]:
    """Held-out rows are evaluated with Dropout or BatchNorm still in train mode.

    Dropout makes the score random and too low. BatchNorm makes each row's result depend on its
    batch, and folds the held-out data into its running statistics, even under `no_grad`.

    Silent on Monte Carlo dropout, on `update_bn`, on passes that feed the training loss, and on
    models with no such layer.

    ```diff
    + model.eval()
      with torch.no_grad():
          validate(model)
    ```
    """
    for training in run.trainings:
        for seen in {
            e.site: e for e in training.evaluations if _held_out(run, code, training, e)
        }.values():
            layers = listed(["Dropout"] * seen.dropout + ["BatchNorm"] * seen.batch_norm)
            absorbed = "; BatchNorm's running statistics absorbed them" * seen.batch_norm
            name = model_name(run, code, seen.model, seen.active_site)
            earlier = {e.step for e in training.evaluations if e.site == seen.site and e.training}
            again = ", as on earlier occasions" * (len(earlier) > 1)
            yield finding(
                "error",
                f"the model is evaluated in train mode, with {layers} active",
                _flag_set(code) if not seen.training else None,
                labelled(_call_from_outside(code, seen.active_site), "this runs in train mode"),
                seen=f"{count(seen.batches, 'batch', 'batches')} of held-out rows "
                f"went through it after step {seen.step:,}{again}{absorbed}",
                help=f"call `{name}.eval()` before evaluating, "
                f"and `{name}.train()` before training again",
                step=min(e.step for e in training.evaluations if e.site == seen.site),
                fit=training.id,
                absorbed=seen.batch_norm,
            )


def _flag_set(code: Code) -> Span | None:
    label = "this does not reach the layers inside"
    return binding(
        code, lambda name, v: name == "training" and tree.text(v) == "False", label, True
    )


def _call_from_outside(code: Code, site: int) -> Span | None:
    """A model's method that calls its layers one by one also serves the training."""
    stack = list(code.stack(site))
    for inner, outer in pairwise(stack):
        method, call = code.function(inner), code.call(outer)
        owner = tree.parent(method)
        is_model = isinstance(owner, ast.ClassDef) and "Module" in map(tree.last_name, owner.bases)
        if not is_model or tree.called(call) != getattr(method, "name", ""):
            return inner
    return stack[-1] if stack else None


def _held_out(run: Run, code: Code, training: Training, seen: Evaluation) -> bool:
    if not (seen.dropout or seen.batch_norm) or not seen.fit_step:
        return False
    # Single layers are put into train mode on purpose, for sampling or to adapt to new data.
    if not seen.training and _flag_set(code) is None:
        return False
    # An agent's passes are no evaluation, whatever becomes of them.
    own_loss = training.unsupervised == OWN_LOSS and seen.rows > 0
    if seen.repeated or is_training_set(seen) or not (training.curves or own_loss):
        return False
    if any(e.site == seen.site and e.use == "trained on" for e in training.evaluations):
        return False
    if seen.use == "scored":
        return True
    # Beside compiled code no op is followed, so only the source says what became of the output.
    statement = code.statement(code.at(seen.site)) if run.progress.compiled else None
    compared = any(isinstance(n, ast.Compare) for n in (ast.walk(statement) if statement else ()))
    read = seen.use == "read" or (run.progress.compiled and (compared or seen.count > 0))
    if not read or (training.unsupervised and not own_loss):
        return False
    steps = {e.step for e in training.evaluations if e.site == seen.site}
    passes = sum(s.count for s in run.events(Pass) if s.event.site == seen.site) / seen.batches
    # A method that runs on every step is known as such only once there have been a few.
    return max(passes, len(steps)) <= STEP_SHARE * training.steps


@validating_in_train_mode.remedy
def _eval_mode(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    here = project.node(found.span)
    seen = [
        e for e in run.all(Evaluation) if e.training and here in project.call_stack(e.active_site)
    ]
    yield from with_parentheses(project, "eval")
    if isinstance(here, ast.Constant):
        yield edit("call `eval()` and `train()`, and do not set the flag", *_by_method(project))
    stack = project.call_stack(seen[0].active_site) if seen else []
    for node in stack[stack.index(here) :][:2] if here in stack else ():
        model = model_called(node)
        if model is None or tree.called(node) in (f.name for f in project.find(ast.FunctionDef)):
            model = tree.receiver(node) or tree.argument(node, 0)
        if model is None:
            continue
        name, block = tree.text(model), _evaluation(node)
        evaluate = Before(block, f"{name}.eval()")
        trains_on = any(e.step < run.steps for e in seen)
        # Without the restore, a script that never calls `train()` would go on in eval mode.
        if not trains_on or any(
            tree.receiver(call) and not call.args for call in project.calls("train")
        ):
            yield edit(f"call `{name}.eval()` before evaluating", evaluate)
        if trains_on:
            description = f"call `{name}.eval()` before evaluating, and `{name}.train()` after"
            yield edit(description, evaluate, *_restored(block, f"{name}.train()"))


def _by_method(project: Project) -> Iterator[Change]:
    for line in project.find(ast.Assign):
        flag = line.targets[0]
        if isinstance(flag, ast.Attribute) and flag.attr == "training":
            method = {"False": "eval()"}.get(
                tree.text(line.value), f"train({tree.text(line.value)})"
            )
            yield Replace(line, f"{tree.text(flag.value)}.{method}")


def _evaluation(node: ast.AST) -> ast.stmt:
    """The largest `with` block or loop around a pass that holds no training."""
    block = tree.statement(node)
    for outer in tree.ancestors(block):
        if isinstance(outer, tree.SCOPES) or tree.calls(outer, "step", "train", *BACKWARD):
            break
        if isinstance(outer, ast.With) or (isinstance(outer, ast.For) and not _is_epochs(outer)):
            block = outer
    return block


def _is_epochs(loop: ast.For) -> bool:
    return "epoch" in tree.text(loop.target).lower()


def _restored(block: ast.stmt, code: str) -> list[Change]:
    if not (returns := tree.find(block, ast.Return)):
        return [After(block, code)]
    result = fresh(block, "result")
    return [
        Replace(line, f"{result} = {tree.text(line.value)}\n{code}\nreturn {result}")
        for line in returns
        if line.value is not None
    ]
