"""Is a model given features or a mask that have no effect on the loss?"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradsleuth.experiments.checks.dependence import JITTER, changed_at
from gradsleuth.experiments.checks.gradients import jittered
from gradsleuth.experiments.tape.memory import OutOfMemory
from gradsleuth.experiments.tape.ops import Inconclusive, Input, Op, Tape
from gradsleuth.experiments.tape.replay import Program
from gradsleuth.trace.experiments import Dependence


def check_inputs_used(tapes: Sequence[Tape], weights: Sequence[Tensor]) -> Dependence:
    """An input counts as ignored only if it is on every tape: some are dropped at random."""
    try:
        weights = jittered(weights, JITTER, torch.Generator().manual_seed(0))
        ignored = _ignored(tapes[0], weights)
        for tape in tapes[1:]:
            if ignored:
                again = {(given.name, given.call) for given in _ignored(tape, weights)}
                ignored = [given for given in ignored if (given.name, given.call) in again]
    except Inconclusive as why:
        return why.as_result(Dependence, test="input-ignored")
    if not ignored:
        summary = "every input that varies has an effect on the loss"
        return Dependence(test="input-ignored", status="passed", summary=summary)
    given = ignored[0]
    return Dependence(
        test="input-ignored",
        status="failed",
        summary=f"shuffling the values of `{given.name}` leaves the loss exactly as it was",
        place=given.call,
        input=given.name,
        call=given.call,
    )


def _ignored(tape: Tape, weights: Sequence[Tensor]) -> list[Input]:
    program = Program(tape, [tape.loss, *(c.prediction for c in tape.comparisons)])
    base = program.run(weights)
    # A model that is only called for a metric or a later step may ignore what it likes.
    trained = {op.model_call for op in program.ops if not set(op.reads).isdisjoint(tape.gradients)}
    inputs = [given for given in tape.inputs if given.call_number in trained]
    if not inputs:
        raise Inconclusive("no model was called with an input")
    unread = [given for given in inputs if given.view.buffer not in program.given]
    idle = [
        g for g in inputs if g not in unread and not _has_effect(tape, g, program, weights, base)
    ]
    # If nothing has any effect the network is dead, which is another fault.
    if len(unread) + len(idle) == len(inputs):
        idle = []
    return [given for given in unread + idle if _should_matter(tape, given)]


def _has_effect(
    tape: Tape, given: Input, program: Program, weights: Sequence[Tensor], base: dict[Op, Tensor]
) -> bool:
    value = tape.sources[given.view.buffer]
    if value.ndim == 0:
        return True
    changed = changed_at(value, 0, slice(None))
    try:
        taken = program.run(weights, buffers={given.view.buffer: changed})
    except OutOfMemory:
        raise
    except Inconclusive:
        return True
    return changed.equal(value) or not all(taken[tap].equal(base[tap]) for tap in base)


def _should_matter(tape: Tape, given: Input) -> bool:
    value = tape.sources[given.view.buffer]
    # A batch's dictionary often carries more than the model needs.
    if given.used_unseen or "[" in given.name or (value == value.flatten()[0]).all():
        return False
    # `is_causal=True` makes attention build the mask again instead of reading it.
    if value.ndim == 2 and value.shape[0] == value.shape[1] and _is_triangular(value):
        return False
    is_mask = value.ndim > 1 and bool(((value == 0) | (value == 1)).all())
    return value.is_floating_point() or is_mask


def _is_triangular(value: Tensor) -> bool:
    lower = torch.ones_like(value, dtype=torch.bool).tril()
    return len(value[lower].unique()) == len(value[~lower].unique()) == 1
