"""The frozen weights that the tapes of one training share. Those of a big model are only lent."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from gradsleuth.experiments.tape.memory import SMALL_BYTES
from gradsleuth.experiments.tape.ops import Tape
from gradsleuth.experiments.tape.replay import tensors_in
from gradsleuth.probe.tensors import sample
from gradsleuth.probe.torch_api import replaying

# An update, a merge or a load changes nearly every value, so this many show it.
MARKED_VALUES = 1024


@dataclass(frozen=True, slots=True)
class _Loan:
    # What the tapes hold. It looks at the owner's memory.
    tensor: Tensor
    owner: Tensor
    mark: Tensor

    @property
    def is_intact(self) -> bool:
        # Sharding frees a weight's memory between its uses.
        has_memory = self.tensor.untyped_storage().nbytes() > 0
        return has_memory and sample(self.tensor, MARKED_VALUES).equal(self.mark)


class Frozen:
    def __init__(self) -> None:
        self._copies: dict[tuple[object, ...], Tensor] = {}
        self._loans: dict[tuple[object, ...], _Loan] = {}
        self._broken: list[_Loan] = []
        self._copied = 0

    @property
    def has_loans(self) -> bool:
        return bool(self._loans)

    def stand_in(self, tensor: Tensor, owner: Tensor, copy: Callable[[Tensor], Tensor]) -> Tensor:
        """For a parameter, or a view of one, that the training does not update."""
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if (loan := self._loans.get(key)) is not None:
            if loan.is_intact:
                return loan.tensor
            self._broken.append(self._loans.pop(key))
        is_big = self._copied + tensor.nbytes > SMALL_BYTES
        # Where one has changed unannounced, as a teacher's moving average does, so will the others.
        if is_big and key not in self._copies and not self._broken:
            mark = sample(tensor.detach(), MARKED_VALUES).clone()
            self._loans[key] = _Loan(tensor.detach(), owner, mark)
            return self._loans[key].tensor
        if key not in self._copies or not self._copies[key].equal(tensor):
            self._copies[key] = copy(tensor)
            self._copied += tensor.nbytes
        return self._copies[key]

    def copy_before_write(self, is_written: Callable[[Tensor], bool]) -> None:
        """Give the tapes their own values of the parameters that are about to change."""
        for key in [key for key, loan in self._loans.items() if is_written(loan.owner)]:
            # Without room for the copy, the tapes are lost and the script goes on.
            with replaying.unrecorded(), contextlib.suppress(RuntimeError):
                if (loan := self._loans[key]).is_intact:
                    loan.tensor.data = loan.tensor.clone()
                    self._copies[key] = self._loans.pop(key).tensor

    def unspoilt(self, tapes: list[Tape]) -> list[Tape]:
        """Those whose frozen weights are still as they were recorded."""
        loans = [*self._broken, *(loan for loan in self._loans.values() if not loan.is_intact)]
        changed = {id(loan.tensor) for loan in loans}
        return [
            tape
            for tape in tapes
            if not any(id(held) in changed for op in tape.ops for held in tensors_in(op.args))
        ]
