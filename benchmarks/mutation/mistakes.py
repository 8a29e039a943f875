"""The mistakes that are planted. Each knows its right rules and its acceptable lines.

A mistake yields its edits, with the nodes whose lines are acceptable besides those that it wrote.
As in the labelled cases, those are where the fault acts and where its object is built.
"""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mutation.script import LAYERS, LOOPS, LOSSES, Edit, Script, called, keyword, receiver

Plantings = Iterator[tuple[list[Edit], list[ast.AST]]]
NO_GRAPH = "does not require grad"
HAS_MODES = re.compile("Dropout|BatchNorm|Transformer")


@dataclass(frozen=True)
class Mistake:
    plant: Callable[[Script], Plantings]
    rules: tuple[str, ...]
    # The same edit can be a harmless choice, so it counts only where the metric is plainly worse.
    needs_harm: bool = False
    # Part of the error that this mistake may end in. Any other crash is a botched edit.
    crash: str | None = None


MISTAKES: dict[str, Mistake] = {}


def mistake(*rules: str, **options):
    def register(plant):
        MISTAKES[plant.__name__.replace("_", "-")] = Mistake(plant, rules, **options)
        return plant

    return register


def _loops(s: Script) -> Iterator[tuple[ast.Call, ast.Call, ast.Call]]:
    """The clear, backward and step of each loop that has one of each in one block."""
    for step in s.steps:
        clears, backwards = (
            [call for call in calls if s.statement(call) in s.block(step)]
            for calls in (s.clears, s.backwards)
        )
        if len(clears) == len(backwards) == 1:
            yield clears[0], backwards[0], step


@mistake("missing-zero-grad")
def no_zero_grad(s: Script) -> Plantings:
    for clear in s.clears:
        yield [s.delete(clear)], [*s.backwards, *s.steps, *s.losses()]


@mistake("missing-zero-grad")
def zero_grad_once_an_epoch(s: Script) -> Plantings:
    for clear, backward, step in _loops(s):
        if len(loops := list(s.around(clear, LOOPS))) > 1:
            yield [s.delete(clear), s.before(loops[0], s.text(clear))], [backward, step]


@mistake("missing-step")
def no_step(s: Script) -> Plantings:
    for step in s.steps:
        yield [s.delete(step)], [*s.backwards, *s.optimizers, *s.clears]


@mistake("step-without-gradients", "missing-step")
def no_backward(s: Script) -> Plantings:
    for _, backward, step in _loops(s):
        if isinstance(backward.func.value, ast.Name):
            yield [s.delete(backward)], [step, *s.losses()]


@mistake("gradients-discarded", "step-without-gradients")
def zero_grad_before_step(s: Script) -> Plantings:
    for clear, _, step in _loops(s):
        yield [s.delete(clear), s.before(step, s.text(clear))], [step]


@mistake("step-without-gradients")
def step_before_backward(s: Script) -> Plantings:
    for clear, backward, step in _loops(s):
        if clear.lineno < backward.lineno:
            yield [s.delete(step), s.before(backward, s.text(step))], [backward]


@mistake("optimizer-recreated")
def optimizer_in_loop(s: Script) -> Plantings:
    for optimizer in s.optimizers:
        for _, _, step in _loops(s):
            if s.assigned_to(optimizer) == receiver(step) and not s.schedulers:
                again = ast.unparse(s.statement(optimizer))
                yield [s.before(s.block(step)[0], again)], []


@mistake("validating-in-train-mode")
def no_eval(s: Script) -> Plantings:
    held_out = [call for call in s.forwards if call not in s.in_training(s.forwards)]
    for call in s.alone(s.calls("eval")) if HAS_MODES.search(s.source) else ():
        yield [s.delete(call)], held_out


@mistake("training-in-eval-mode")
def no_train(s: Script) -> Plantings:
    for call in s.alone(s.calls("train")) if HAS_MODES.search(s.source) else ():
        if receiver(call) and not call.args:
            yield [s.delete(call)], [*s.calls("eval"), *s.in_training(s.forwards)]


@mistake("training-in-eval-mode")
def eval_for_train(s: Script) -> Plantings:
    for call in s.alone(s.calls("train")) if HAS_MODES.search(s.source) else ():
        if receiver(call) and not call.args:
            yield [s.replace(call, f"{receiver(call)}.eval()")], s.in_training(s.forwards)


def _predictions(s: Script, template: str, *functions: str) -> Plantings:
    for loss in s.losses(*functions):
        yield [s.replace(loss.args[0], template)], [loss, *s.criteria(*functions)]


@mistake("double-softmax")
def softmax_before_loss(s: Script) -> Plantings:
    return _predictions(s, "torch.softmax($, dim=1)", "cross_entropy")


@mistake("double-sigmoid")
def sigmoid_before_loss(s: Script) -> Plantings:
    return _predictions(s, "torch.sigmoid($)", "binary_cross_entropy_with_logits")


@mistake("output-range", needs_harm=True)
def squashed_output(s: Script) -> Plantings:
    for last in _last_layers(s) if s.losses("mse_loss", "cross_entropy") else ():
        yield [s.replace(last, "$, torch.nn.Sigmoid()")], s.losses()


@mistake("double-softmax")
def softmax_layer(s: Script) -> Plantings:
    for last in _last_layers(s) if s.losses("cross_entropy") else ():
        yield [s.replace(last, "$, torch.nn.Softmax(dim=1)")], [*s.losses(), *s.criteria()]


def _last_layers(s: Script) -> list[ast.expr]:
    """The Linear that ends a whole model, where that is a Sequential."""
    models = {ast.unparse(call.func) for call in s.in_training(s.forwards)}
    chains = [call for call in s.calls("Sequential") if s.assigned_to(call) in models]
    lasts = [chain.args[-1] for chain in chains if len(models) == 1]
    return [last for last in lasts if last in s.calls("Linear")]


def _swap_loss(s: Script, old: str, new: str) -> Plantings:
    for loss in s.losses(old):
        named = [loss] if called(loss) == old else s.criteria(old)
        name = new if called(loss) == old else LOSSES[new]
        yield [s.replace(call.func, f"{receiver(call)}.{name}") for call in named], [loss]


@mistake("nll-without-log-softmax")
def nll_on_logits(s: Script) -> Plantings:
    return _swap_loss(s, "cross_entropy", "nll_loss")


@mistake("logits-as-probabilities", crash="between 0 and 1")
def bce_on_logits(s: Script) -> Plantings:
    return _swap_loss(s, "binary_cross_entropy_with_logits", "binary_cross_entropy")


@mistake("target-format")
def signed_targets(s: Script) -> Plantings:
    for loss in s.losses("binary_cross_entropy_with_logits"):
        yield [s.replace(loss.args[1], "2 * ($) - 1")], [loss]


@mistake("target-format", crash="out of bounds")
def labels_from_one(s: Script) -> Plantings:
    for loss in s.losses("cross_entropy"):
        yield [s.replace(loss.args[1], "$ + 1")], [loss]


@mistake("loss-broadcast")
def unsqueezed_target(s: Script) -> Plantings:
    for loss in s.losses("mse_loss", "smooth_l1_loss"):
        yield [s.replace(loss.args[1], "($).unsqueeze(1)")], [loss]


@mistake("detached-graph", crash=NO_GRAPH)
def detached_prediction(s: Script) -> Plantings:
    for edits, nodes in _predictions(s, "($).detach()"):
        yield edits, [*nodes, *s.backwards]


@mistake("detached-graph", crash=NO_GRAPH)
def rewrapped_loss(s: Script) -> Plantings:
    for loss in s.losses():
        yield [s.replace(loss, "torch.tensor($.item(), requires_grad=True)")], s.backwards


@mistake("detached-graph", crash=NO_GRAPH)
def detached_features(s: Script) -> Plantings:
    """Detach what the last layer of a hand-written `forward` is given."""
    for method in s.nodes:
        if isinstance(method, ast.FunctionDef) and method.name == "forward":
            calls = [node for node in ast.walk(method.body[-1]) if isinstance(node, ast.Call)]
            layers = [call for call in calls if receiver(call) == "self" and call.args]
            if layers:
                yield [s.replace(layers[0].args[0], "($).detach()")], layers[:1]


@mistake("grad-disabled", crash=NO_GRAPH)
def forward_under_no_grad(s: Script) -> Plantings:
    for call in s.in_training(s.forwards):
        if isinstance(s.statement(call), ast.Assign):
            yield [s.within(call, "with torch.no_grad():")], s.backwards


@mistake("parameter-not-in-optimizer")
def layer_left_out(s: Script) -> Plantings:
    for optimizer in s.optimizers:
        if (given := optimizer.args[0]) in s.calls("parameters"):
            yield [s.replace(given, "list($)[2:]")], [optimizer, *s.steps]


@mistake("parameter-not-in-optimizer")
def optimizer_on_a_copy(s: Script) -> Plantings:
    for optimizer in s.optimizers:
        if (given := optimizer.args[0]) in s.calls("parameters"):
            edits = [s.before(optimizer, "import copy")]
            edits.append(s.replace(given.func.value, "copy.deepcopy($)"))
            yield edits, [optimizer, *s.steps]


def _rates(s: Script, factor: str) -> Plantings:
    for optimizer in s.optimizers:
        if rate := keyword(optimizer, "lr"):
            yield [s.replace(rate, f"$ {factor}")], [optimizer, *s.definitions(rate), *s.steps]


@mistake("lr-too-high", "exploding-gradients", needs_harm=True)
def rate_times_1000(s: Script) -> Plantings:
    return _rates(s, "* 1000")


@mistake("lr-too-low", needs_harm=True)
def rate_over_1000(s: Script) -> Plantings:
    return _rates(s, "/ 1000")


@mistake("weight-decay-too-high", needs_harm=True)
def heavy_weight_decay(s: Script) -> Plantings:
    for optimizer in s.optimizers:
        rate = keyword(optimizer, "lr")
        if rate and not keyword(optimizer, "weight_decay"):
            decay = 50 if called(optimizer) == "AdamW" else 1
            yield [s.replace(rate, f"$, weight_decay={decay}")], [optimizer, *s.steps]


@mistake("scheduler-too-fast", "cosine-rebound")
def scheduler_per_batch(s: Script) -> Plantings:
    for tick in s.scheduler_steps:
        for step in s.steps:
            if not tick.args and s.block(tick) is not s.block(step):
                yield [s.delete(tick), s.after(step, s.text(tick))], s.schedulers


@mistake("scheduler-too-fast", "lr-collapsed", needs_harm=True)
def added_scheduler_per_batch(s: Script) -> Plantings:
    for optimizer in s.optimizers if not s.schedulers else ():
        for step in s.steps:
            if (name := s.assigned_to(optimizer)) == receiver(step):
                build = f"decay = torch.optim.lr_scheduler.StepLR({name}, 3, gamma=0.1)"
                yield [s.after(optimizer, build), s.after(step, "decay.step()")], []


@mistake("scheduler-never-stepped")
def no_scheduler_step(s: Script) -> Plantings:
    for tick in s.scheduler_steps:
        yield [s.delete(tick)], [*s.schedulers, *s.steps]


@mistake("cosine-rebound")
def half_t_max(s: Script) -> Plantings:
    for scheduler in s.calls("CosineAnnealingLR"):
        if horizon := keyword(scheduler, "T_max"):
            yield [s.replace(horizon, "$ // 2")], [scheduler, *s.scheduler_steps]


@mistake("unscaled-inputs", needs_harm=True)
def inputs_times_1000(s: Script) -> Plantings:
    if len({ast.unparse(call.func) for call in s.forwards}) == 1 and s.in_training(s.forwards):
        yield [s.replace(call.args[0], "1000 * ($)") for call in s.forwards], s.calls(*LAYERS)[:1]


@mistake("non-finite-data", crash="NaN|between 0 and 1")
def missing_values(s: Script) -> Plantings:
    """The largest value of each batch is missing."""
    for call in s.in_training(s.forwards)[:1]:
        holed = "(lambda v: v.masked_fill(v == v.max(), torch.nan))($)"
        if "Embedding" not in s.source:
            yield [s.replace(call.args[0], holed)], s.losses()


def _initialised(s: Script, initialise: str) -> Plantings:
    for optimizer in s.optimizers:
        if (given := optimizer.args[0]) in s.calls("parameters"):
            lines = (f"for weight in {s.text(given)}:", f"    torch.nn.init.{initialise}")
            built = [*s.calls(*LAYERS, "Sequential"), *s.definitions(given.func.value)]
            yield [s.before(optimizer, *lines)], built


@mistake("symmetric-init", "init-too-small", needs_harm=True)
def zero_init(s: Script) -> Plantings:
    return _initialised(s, "zeros_(weight)")


@mistake("init-too-large", needs_harm=True)
def wide_init(s: Script) -> Plantings:
    return _initialised(s, "normal_(weight, std=10)")
