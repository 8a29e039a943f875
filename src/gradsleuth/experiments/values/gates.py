"""What rewritten code calls: a gate for each block of statements, which says when to trace it.

A block is traced for its first few executions, and then ever more seldom. In between, its gate is
one call into C.
"""

import ast
import builtins
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

# The builtins that rewritten code uses. They end in underscores, so that no class mangles them.
GATES, RUNTIME = "__gradsleuth_gates__", "__gradsleuth__"
# Enough to tell what changes from pass to pass from what does not.
FIRST_RUNS = 4
# After something new has happened, each block is traced so many more times.
RUNS_ON_WAKING = 2

# A variable, with the function that it belongs to; or an attribute of any object, with None.
Variable = tuple[ast.AST | None, str]


@dataclass(slots=True, eq=False)
class Block:
    key: int
    # Its executions up to the last that was traced, and the untraced ones that were to follow.
    _runs: int = 0
    _gap: int = 0
    _closed: Any = field(default_factory=lambda: itertools.repeat(False, 0))
    _credit: int = FIRST_RUNS
    # For the head of a `for`: the block that begins each pass, and `Point.starts`.
    body: "Block | None" = None
    starts: list[tuple[int, int]] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return self._runs + self._gap - operator.length_hint(self._closed)

    def opened(self) -> bool:
        """Count an execution that came through the gate, and say whether the gate now closes."""
        self._runs, self._credit = self.runs + 1, max(self._credit - 1, 0)
        # The next is a power of two, so that blocks which run together are traced together.
        self._close_for(0 if self._credit else (1 << self._runs.bit_length()) - self._runs - 1)
        if self.body is not None:
            self.starts.append((self._runs, self.body.runs))
        return self._gap > 0

    def wake(self, credit: int) -> None:
        self._runs, self._credit = self.runs, credit
        self._close_for(0)

    def _close_for(self, gap: int) -> None:
        self._gap, self._closed = gap, itertools.repeat(False, gap)
        gates[self.key] = itertools.chain(self._closed, itertools.repeat(True)).__next__


@dataclass(slots=True, eq=False)
class Spot:
    """An expression that reports its value, or a statement that reports what it changed."""

    key: int
    # In the tree as the user wrote it.
    node: ast.AST
    block: Block
    operands: tuple[int, ...] = ()
    # It is an operand of another, and is held until that has reported.
    is_part: bool = False
    # The variables of which it reads the first that exists, and those that it is assigned to.
    reads: tuple[Variable, ...] = ()
    writes: tuple[Variable, ...] = ()
    # For a parameter 0, and for another name that was just bound, the spot that it was taken from.
    taken_from: int | None = None
    # The function, or "" for the comprehension, of which it is the result.
    result_of: str | None = None
    # It is a whole statement, which is there for what it does to its operands.
    stands_alone: bool = False


@dataclass(slots=True, eq=False)
class Module:
    path: str
    spots: list[Spot] = field(default_factory=list)
    # Each statement, with the block that counts it.
    statements: list[tuple[ast.stmt, Block]] = field(default_factory=list)


class Listener(Protocol):
    def is_listening(self) -> bool: ...

    def note(self, spot: Spot, value: object) -> None: ...


class Runtime:
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        # The files that could not be rewritten, with the reason.
        self.untraced: dict[str, str] = {}
        self.blocks: dict[int, Block] = {}
        self.spots: dict[int, Spot] = {}
        self.listener: Listener | None = None
        self._asleep: set[Block] = set()

    def __reduce__(self) -> str:
        """By name, since dill pickles a function together with the builtins that it uses."""
        return "runtime"

    def new_block(self, key: int) -> Block:
        block = self.blocks[key] = Block(key)
        block.wake(FIRST_RUNS)
        return block

    def wake(self) -> None:
        while self._asleep:
            self._asleep.pop().wake(RUNS_ON_WAKING)

    def begin(self, key: int) -> bool:
        block = self.blocks[key]
        if block.opened():
            self._asleep.add(block)
        return self.listener is not None and self.listener.is_listening()

    def note(self, key: int, value: object = None) -> object:
        if self.listener is not None:
            self.listener.note(self.spots[key], value)
        return value


class _Gates(defaultdict[int, Callable[[], bool]]):
    def __reduce__(self) -> Any:
        return "gates"


# A function that was pickled into another process finds no gate there, and runs untraced.
gates = _Gates(lambda: bool)
runtime = Runtime()


def install() -> None:
    vars(builtins).update({GATES: gates, RUNTIME: runtime})
