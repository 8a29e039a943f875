"""Check each custom autograd function alone, on the values that it met in the step.

For a move dx of an input that moves the outputs by dy, a correct backward turns the outputs'
gradient gy into a gx with sum(gx * dx) = sum(gy * dy).
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import FunctionCall, Inconclusive, Op, Tape, View
from gradsleuth.experiments.tape.replay import Program
from gradsleuth.trace.experiments import WrongFunction

# A backward that is 1% off must fail, and the tanh form of GELU's slope, 0.1% off, must not.
TOLERANCE = 3e-3
STEP = 1e-6
# The median over several directions ignores the odd one that steps across a kink.
DIRECTIONS = 7
# A recurrent cell is called hundreds of times, and is as wrong in a few of them.
CALLS_PER_FUNCTION = 4
# A line that runs this often in one call may be a solver's, which can be this far from converged.
ITERATIONS, SOLVER_TOLERANCE = 5, 0.15
# A bisection is flat between its last two guesses, so its differences mean nothing.
_COMPARISONS = {"ge", "gt", "le", "lt"}
# A forward that rounds has no useful derivative, so its backward is a stand-in.
_ROUNDING = ("round", "floor", "ceil", "trunc", "bernoulli", "multinomial", "argmax", "argmin")


@dataclass
class Verdicts:
    wrong: list[WrongFunction] = field(default_factory=list)
    estimators: list[str] = field(default_factory=list)
    unchecked: list[Inconclusive] = field(default_factory=list)


@dataclass(frozen=True)
class _Probe:
    """The two sides of the equation, element by element, for one direction."""

    claimed: Tensor
    measured: Tensor
    # Where the output did not move at all, if it has the input's shape.
    flat: Tensor | None
    identity: bool
    constant: bool
    # The backward handed its gradient on as it came, wherever it handed on any.
    straight_through: bool


def check_functions(tape: Tape, point: Sequence[Tensor], generator: torch.Generator) -> Verdicts:
    verdicts = Verdicts()
    seen: Counter[object] = Counter()
    for call in tape.functions:
        seen[call.name, call.call] += 1
        if seen[call.name, call.call] > CALLS_PER_FUNCTION:
            continue
        try:
            _check_call(tape, call, point, generator, verdicts)
        except Inconclusive as why:
            verdicts.unchecked.append(why)
    worst = {(w.name, w.backward): w for w in sorted(verdicts.wrong, key=lambda w: w.error)}
    verdicts.wrong = sorted(worst.values(), key=lambda wrong: -wrong.error)
    verdicts.estimators = sorted(set(verdicts.estimators))
    return verdicts


def random_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that no generator of the user's moves."""
    noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float32, device="cpu")
    return torch.empty_like(tensor).copy_(noise)


def _check_call(
    tape: Tape,
    call: FunctionCall,
    point: Sequence[Tensor],
    generator: torch.Generator,
    verdicts: Verdicts,
) -> None:
    pairs = [
        (y, gy) for y, gy in zip(call.outputs, call.output_gradients, strict=False) if y and gy
    ]
    _require_visible(tape, call, [y for y, _ in pairs])
    forward = Program(
        tape, [*call.inputs.values(), *(y for y, _ in pairs)], precise=True, within=call.forward
    )
    entry = _entry_taps(tape, call, forward.given)
    gradient_taps = [*call.input_gradients.values(), *(gy for _, gy in pairs)]
    base = Program(entry.tape, [*entry.taps.values(), *gradient_taps], precise=True).run(point)
    start = {buffer: base[tap] for buffer, tap in entry.taps.items()}

    wrong, by_design = [], False
    for position, tap in call.inputs.items():
        buffer = tap.reads[0]
        sharing = [i for i, other in call.inputs.items() if other.reads == tap.reads]
        # A backward that returns None stops the gradient on purpose.
        if position != sharing[0] or not all(i in call.input_gradients for i in sharing):
            continue
        probes = []
        for _ in range(DIRECTIONS):
            move = STEP * _scale(start[buffer]) * random_like(start[buffer], generator)
            up = forward.run(buffers={**start, buffer: start[buffer] + move})
            down = forward.run(buffers={**start, buffer: start[buffer] - move})
            ins = [
                (up[x := call.inputs[i]] - down[x], base[call.input_gradients[i]]) for i in sharing
            ]
            probes.append(_probe(ins, [(up[y] - down[y], base[gy]) for y, gy in pairs]))
        error = _error(probes)
        if error <= TOLERANCE:
            continue
        by_design = by_design or _is_estimator(probes, forward.ops)
        wrong.append(
            WrongFunction(call.name, position, error, _factor(probes), call.definition, call.call)
        )
    if by_design:
        verdicts.estimators.append(call.name)
    elif wrong:
        _require_direct(tape, call, forward.ops, max(found.error for found in wrong))
        verdicts.wrong += wrong


@dataclass(frozen=True)
class _Entry:
    tape: Tape
    taps: dict[int, Op]


def _entry_taps(tape: Tape, call: FunctionCall, buffers: Sequence[int]) -> _Entry:
    """A tape that also reads these buffers just before the call."""
    taps = {
        buffer: Op(None, (View(buffer, torch.float64, (), (), whole=True),), reads=(buffer,))
        for buffer in buffers
    }
    before = sum(op.position < call.forward.start for op in tape.ops)
    ops = [*tape.ops[:before], *taps.values(), *tape.ops[before:]]
    return _Entry(Tape(tape.parameters, ops, tape.sources), taps)


def _require_visible(tape: Tape, call: FunctionCall, outputs: list[Op]) -> None:
    for escape in tape.escapes:
        inside = escape.position in call.forward or escape.position in call.backward
        if inside and escape.kind != "branch":
            raise Inconclusive(f"`{call.name}` computes outside torch", escape.place or call.call)
    if not all(tap.reads for tap in (*outputs, *call.input_gradients.values())):
        raise Inconclusive(f"`{call.name}` computes outside torch", call.definition or call.call)


def _require_direct(tape: Tape, call: FunctionCall, forward: Sequence[Op], error: float) -> None:
    """A solver's backward is the derivative of the exact solution, not of the steps taken."""
    repeats = Counter((op.name, op.place) for op in forward if op.func and op.place)
    looped = {name for (name, _), count in repeats.items() if count >= ITERATIONS}
    if looped & _COMPARISONS or (looped and error < SOLVER_TOLERANCE):
        reason = (
            f"`{call.name}` is {error:.1%} off, but it iterates, and may just not have converged"
        )
        raise Inconclusive(reason, call.definition or call.call)
    for escape in tape.escapes:
        if escape.position in call.forward or escape.position in call.backward:
            reason = f"`{call.name}` branches on its values, as a solver with a tolerance does"
            raise Inconclusive(reason, escape.place or call.call)


def _probe(ins: list[tuple[Tensor, Tensor]], outs: list[tuple[Tensor, Tensor]]) -> _Probe:
    def terms(pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([(g.to_dense().conj() * d).real.flatten() for d, g in pairs])

    (dx, gx), (dy, gy) = ins[0], outs[0]
    alike = len(ins) == len(outs) == 1 and dx.shape == dy.shape
    return _Probe(
        terms(ins),
        terms(outs),
        flat=(dy == 0).flatten() if alike else None,
        identity=any(d.numel() == dx.numel() and d.flatten().equal(dx.flatten()) for d, _ in outs),
        constant=not any(d.any() for d, _ in outs),
        straight_through=alike and bool(gx.any()) and gx[gx != 0].equal(gy[gx != 0]),
    )


def _error(probes: Sequence[_Probe], *, where_moving: bool = False) -> float:
    differences, sizes = [], []
    for probe in probes:
        claimed = probe.claimed
        if where_moving and probe.flat is not None:
            claimed = claimed[~probe.flat]
        differences.append(abs(float(claimed.sum() - probe.measured.sum())))
        # The terms can cancel exactly, as a softmax's do, and leave only their rounding.
        rounding = 1e-4 * float(probe.measured.norm())
        sizes.append(max(abs(float(claimed.sum())), abs(float(probe.measured.sum())), rounding))
    size = statistics.median(sizes)
    return statistics.median(differences) / size if size > 0 else 0.0


def _factor(probes: Sequence[_Probe]) -> float | None:
    sums = [(float(p.claimed.sum()), float(p.measured.sum())) for p in probes]
    ratios = sorted(claimed / measured for claimed, measured in sums if measured)
    if len(ratios) < DIRECTIONS or ratios[-2] - ratios[1] > TOLERANCE * abs(ratios[1]):
        return None
    return statistics.median(ratios)


def _is_estimator(probes: Sequence[_Probe], forward: Sequence[Op]) -> bool:
    """Gradient reversal and scaling, straight-through and surrogate gradients."""
    # A median, since a move can carry one element across a step.
    flat = statistics.median(p.constant or p.identity or p.straight_through for p in probes)
    return (
        bool(flat)
        or _error(probes, where_moving=True) <= TOLERANCE
        or any(op.name.rstrip("_") in _ROUNDING for op in forward)
    )


def _scale(tensor: Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).mean()) or 1.0
