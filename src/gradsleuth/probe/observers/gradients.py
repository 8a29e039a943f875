"""Reads the state of a few gradients around each backward and step, whatever calls were made."""

import weakref
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from gradsleuth.probe.events import Backward, Observer, Step
from gradsleuth.probe.fits import Fit
from gradsleuth.probe.registry import ParamState
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import gradient_values, sample
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import Cycle

# One at each end and one between catch a `zero_grad` that covers only part of the optimizer.
WITNESSES = 3
MAX_WITNESSES = 12
VALUE_ELEMENTS = 1024
MAX_BACKWARDS = 4096


@dataclass(slots=True, eq=False)
class _Witness:
    param: ParamState
    # The gradient tensor and its version, when last looked at. None: there was no gradient.
    grad: weakref.ref[torch.Tensor] | None = None
    version: int = -1
    backwards: list[Backward] = field(default_factory=list)
    # A step has used what the gradient holds; and a backward has since added to that.
    used: bool = False
    stale: bool = False
    # Written by something other than backward, clipping or unscaling.
    edited: bool = False
    size: float | None = None
    # The last answer to "is it all zeros?", for when the device may not be asked.
    was_zero: bool = True

    def stamp(self, grad: torch.Tensor | None) -> None:
        if grad is None:
            self.grad = None
        else:
            self.grad, self.version = weakref.ref(grad), internals.version(grad)

    def holds(self, grad: torch.Tensor) -> bool:
        return self.grad is not None and self.grad() is grad

    def is_stamped(self, grad: torch.Tensor) -> bool:
        return self.holds(grad) and internals.version(grad) == self.version


@dataclass(slots=True, eq=False)
class _Book:
    witnesses: list[_Witness]
    # Cleared before this optimizer stepped. Another may still have used them.
    lost: dict[Backward, int] = field(default_factory=dict)
    missed_site: int = 0
    # The book was opened too late to have seen this step's backward.
    late: bool = False


class Gradients(Observer):
    name = "gradients"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._books: dict[Fit, _Book] = {}
        self._live: list[Fit] | None = None

    def _open_books(self) -> dict[Fit, _Book]:
        if (live := self.probe.fits.live) is not self._live:
            self._live = live
            self._books = {fit: self._books.get(fit) or self._open(fit) for fit in live}
        return self._books

    def _open(self, fit: Fit) -> _Book:
        trainable = [s for s in fit.params if (p := s.tensor()) is not None and p.requires_grad]
        book = _Book([_Witness(state) for state in _spread(trainable or fit.params)])
        for witness in book.witnesses:
            witness.stamp(grad := _grad(witness))
            book.late = book.late or grad is not None
        return book

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._look(0)

    def on_zero_grad(self, site: int) -> None:
        self._look(site)

    def before_rescale(self) -> None:
        self._look(0)

    def on_clip(self, site: int, empty: bool) -> None:
        self.on_unscale()

    def on_unscale(self) -> None:
        for book in self._books.values():
            for witness in book.witnesses:
                witness.stamp(_grad(witness))
                witness.size = None

    def on_wake(self) -> None:
        for book in self._books.values():
            for witness in book.witnesses:
                witness.stamp(_grad(witness))
                witness.used, witness.edited = witness.grad is not None, False

    def on_odd_step(self, step: Step, cleared: int) -> None:
        """A group of micro-batches that was cut short, or joined by an epoch's remainder."""
        cycles = [event for event in step.fit.habits.usual if isinstance(event, Cycle)]
        kept = len(step.backwards) - cleared
        if len(cycles) == 1 and (usual := cycles[0]).one_site and not usual.discarded and kept:
            lost = (usual.backward_site, step.fit.zero_grad_site) if cleared else (0, 0)
            odd = replace(usual, backwards=kept, discarded=cleared)
            self.probe.count(replace(odd, discarded_site=lost[0], clear_site=lost[1]))

    def on_swap(self) -> None:
        self._books, self._live = {}, None

    def after_backward(self, backward: Backward) -> None:
        # LBFGS and SAM clear and recompute within one step.
        backward.used = backward.in_step = self.probe.local.step is not None
        for book in self._books.values():
            reached = False
            for witness in book.witnesses:
                grad = _grad(witness)
                if grad is not None and not witness.is_stamped(grad):
                    reached, witness.stale = True, witness.stale or witness.used
                    witness.used = witness.edited = False
                    if len(witness.backwards) < MAX_BACKWARDS:
                        witness.backwards.append(backward)
                    witness.stamp(grad)
                    accumulating = len(witness.backwards) > 1 and self.probe.schedule.sampled
                    witness.size = _size(witness) if accumulating else None
            if not reached:
                book.missed_site = backward.site

    def before_step(self, step: Step) -> None:
        if step.fit.optimizer is not None:
            self.probe.fits.follow(step.fit)
            self._look(0)

    def after_step(self, step: Step) -> None:
        fit, book = step.fit, self._open_books()[step.fit]
        fullest = max(book.witnesses, key=lambda w: len(w.backwards), default=None)
        backwards = fullest.backwards if fullest is not None else []
        edited = fit.optimizer is None or any(w.edited for w in book.witnesses)
        if backwards or edited or not (book.late or self._found_witness(fit, book)):
            self.probe.count_for(step, self._cycle(step, book, backwards, edited))
        if backwards:
            step.backwards = backwards
        book.lost, book.missed_site, book.late = {}, 0, False
        for witness in book.witnesses:
            # After an update by hand, the script has already had its chance to clear.
            if fit.optimizer is not None:
                witness.stamp(_grad(witness))
            witness.backwards, witness.used = [], witness.grad is not None
            witness.stale = witness.edited = False
            witness.size = None

    def _cycle(self, step: Step, book: _Book, backwards: list[Backward], edited: bool) -> Cycle:
        kept = set(backwards) if book.lost else ()
        lost = [(b, site) for b, site in book.lost.items() if not b.used and b not in kept]
        if backwards:
            lost = [(b, site) for b, site in lost if _repeats(b, backwards[-1])]
        site = backwards[-1].site if backwards else 0
        stale = [witness for witness in book.witnesses if witness.stale]
        reached = sum(bool(witness.backwards) for witness in book.witnesses) if stale else 0
        return Cycle(
            fit=step.fit.id,
            site=step.site,
            backwards=len(backwards),
            backward_site=site,
            one_site=len(backwards) < 2 or all(b.site == site for b in backwards),
            fresh=bool(backwards) or edited,
            stale=bool(stale),
            uncleared=stale[0].param.id if stale and len(stale) < reached else 0,
            discarded=len(lost),
            discarded_site=lost[-1][0].site if lost else 0,
            clear_site=lost[-1][1] if lost else 0,
            edited=edited,
            same_batch=bool(lost and backwards) and _repeats_input(backwards[-1]),
            closure=len(backwards) > 1 and all(backward.in_step for backward in backwards),
            missed_site=0 if backwards else book.missed_site,
        )

    def _found_witness(self, fit: Fit, book: _Book) -> bool:
        """Before a step is called empty, look for gradients among all its parameters."""
        watched = {witness.param for witness in book.witnesses}
        if any(w.grad is not None for w in book.witnesses) and not book.missed_site:
            return False
        for state in fit.params:
            param = state.tensor()
            if state not in watched and param is not None and param.grad is not None:
                book.witnesses = [*book.witnesses[1 - MAX_WITNESSES :], _Witness(state)]
                return True
        return False

    def _look(self, clear_site: int) -> None:
        for book in self._open_books().values():
            for witness in book.witnesses:
                grad = _grad(witness)
                if grad is None:
                    if witness.grad is not None:
                        _cleared(book, witness, clear_site, None)
                elif not witness.is_stamped(grad):
                    if clear_site or self._is_zero(witness, grad):
                        _cleared(book, witness, clear_site, grad)
                    else:
                        # A gradient that the script assigns owes nothing to the one before.
                        witness.stale = witness.stale and witness.holds(grad)
                        witness.edited, witness.used = True, False
                        witness.stamp(grad)
                # Writing through `.data` leaves the version as it was.
                elif witness.used and self._is_zero(witness, grad):
                    _cleared(book, witness, clear_site, grad)
                elif witness.size is not None and witness.size != _size(witness):
                    witness.edited = True

    def _is_zero(self, witness: _Witness, grad: torch.Tensor) -> bool:
        if self.probe.can_read(grad):
            witness.was_zero = not _size(witness)
        return witness.was_zero


def _spread(states: list[ParamState]) -> list[ParamState]:
    if len(states) <= WITNESSES:
        return states
    return [states[i * (len(states) - 1) // (WITNESSES - 1)] for i in range(WITNESSES)]


def _grad(witness: _Witness) -> torch.Tensor | None:
    param = witness.param.tensor()
    return None if param is None else param.grad


def _size(witness: _Witness) -> float:
    param = witness.param.tensor()
    values = None if param is None else gradient_values(param)
    return 0.0 if values is None else sample(values, VALUE_ELEMENTS).abs().max().item()


def _cleared(book: _Book, witness: _Witness, site: int, grad: torch.Tensor | None) -> None:
    if len(book.lost) < MAX_BACKWARDS:
        for backward in witness.backwards:
            book.lost.setdefault(backward, site)
    witness.backwards, witness.size = [], None
    witness.used = witness.stale = witness.edited = False
    witness.stamp(grad)


def _repeats(lost: Backward, used: Backward) -> bool:
    """Whether a cleared backward was another batch of the same work as the one that was used.

    SAM and attacks clear a pass on purpose, but theirs is called from elsewhere.
    """
    return lost.site == used.site and [f.site for f in lost.forwards] == [
        f.site for f in used.forwards
    ]


def _repeats_input(backward: Backward) -> bool:
    return any(forward.same_input for forward in backward.forwards)
