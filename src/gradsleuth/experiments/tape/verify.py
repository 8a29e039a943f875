"""Prune a fresh tape, and prove that it computes what the user's step computed."""

import time
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gradsleuth.experiments.state import no_autocast, private_randomness
from gradsleuth.experiments.tape.ops import Inconclusive, Op, Tape, needed_for, reached_from
from gradsleuth.experiments.tape.replay import Program
from gradsleuth.probe.tensors import sample
from gradsleuth.probe.torch_api import replaying

# A replay is bit-exact unless a kernel adds in another order: atomics on a GPU, or a copy of a
# constant with other strides. This many roundings of the largest tensor allows for that alone.
ROUNDINGS = 16
# Of a larger gradient, about so many values are set against the replay's.
COMPARED_VALUES = 1 << 14


def excerpt(tensor: Tensor) -> Tensor:
    """Enough of it to check a replay by, without a second copy of a big model's gradients."""
    if tensor.layout != torch.strided or tensor.is_complex() or tensor.numel() <= COMPARED_VALUES:
        return tensor.clone()
    return torch.cat([sample(tensor, COMPARED_VALUES), torch.stack([tensor.min(), tensor.max()])])


def finish(tape: Tape, recorded: Mapping[Op, Tensor], weights: Sequence[Tensor]) -> Tape:
    """`weights` are the values that the step used."""
    forward = needed_for(tape.ops, [tape.loss])
    if not tape.loss.reads:
        raise Inconclusive("the loss was computed before the recording began", tape.loss.place)
    used = {buffer for op in forward for buffer in op.reads}
    tape.comparisons = [c for c in tape.comparisons if used.intersection(c.prediction.reads)]
    # A test on the finished loss, such as for NaN or for a new best, cannot change the step.
    end = max((op.position for op in forward if op.func), default=0)
    branches = [op for op in tape.branches if op.position < end]
    _trace_escapes(tape, end)
    taps = [op for op in tape.ops if op.func is None]
    tape.ops = needed_for(tape.ops, taps + branches)
    for op in tape.ops:
        if op.func is not None and replaying.is_collective(op.func):
            raise Inconclusive("the step talks to other ranks", op.place)

    if not recorded[tape.loss].isfinite().all():
        raise Inconclusive("the loss is not finite", tape.loss.place)
    began = time.monotonic()
    with private_randomness(tape.parameters), no_autocast(tape.parameters):
        taken = Program(tape, recorded.keys()).run(weights, take=excerpt)
    tape.seconds = time.monotonic() - began
    _compare(tape, {tape.loss: recorded[tape.loss]}, taken, "loss")
    _compare(tape, {tap: recorded[tap] for tap in tape.gradient_taps}, taken, "gradients")
    return tape


def _trace_escapes(tape: Tape, end: int) -> None:
    """Must come before pruning, which drops the operations that only an escape needs."""
    weighted = reached_from(tape.ops, range(len(tape.parameters)))
    tape.open_ends = [
        e for e in tape.escapes if e.kind != "branch" and e.buffer in weighted and e.position <= end
    ]
    # What Python takes from the inputs alone, such as a mask's lengths, is a use of them.
    unweighted = {escape.buffer for escape in tape.escapes} - weighted
    for given in tape.inputs:
        given.used_unseen |= not unweighted.isdisjoint(reached_from(tape.ops, [given.view.buffer]))


def _compare(
    tape: Tape, recorded: Mapping[Op, Tensor], taken: Mapping[Op, Tensor], what: str
) -> None:
    values = {tap: _dense(value) for tap, value in recorded.items() if value.numel()}
    if not all(value.isfinite().all() for value in values.values()):
        raise Inconclusive(f"the {what} are not finite", tape.loss.place)
    largest = max((float(value.abs().max()) for value in values.values()), default=0.0)
    for tap, value in values.items():
        allowed = ROUNDINGS * torch.finfo(value.dtype).eps * largest
        if not float((_dense(taken[tap]) - value).abs().max()) <= allowed:
            raise Inconclusive(
                f"a replay of the step does not reproduce its {what}: it works outside torch's "
                "operators, or changes the weights as it goes",
                next((e.place for e in tape.escapes if e.kind == "array"), tape.loss.place),
            )


def _dense(tensor: Tensor) -> Tensor:
    return tensor.coalesce().values() if tensor.is_sparse else tensor
