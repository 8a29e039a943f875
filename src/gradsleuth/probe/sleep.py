"""Knows what the loop usually does, so that most steps need not be watched.

Between the steps that the schedule names, the probe sleeps: it keeps the count of backward passes,
the loss and the rate. What the latest watched steps usually did, the others are taken to do too.
A call from an unusual line wakes it, and a step with something new in it keeps it awake.
"""

import math
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from gradsleuth.probe.recorder import Recorder
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.trace.loop import BuiltInForward, Clip, Cycle, EvalModeStep, Pass

# What at least half of an optimizer's latest watched steps did is usual.
REMEMBERED_STEPS = 8
# An optimizer that steps at least this often keeps the probe awake until its habits are known.
LONGEST_TURN = 128
# A cause that has woken the probe does so again once the run has grown by this factor.
GROWTH = 1.03
MAX_CAUSES = 4_096
MAX_NOTED = 512
MAX_OPTIMIZERS = 12
# These describe a whole step, so one that was watched only in part has none.
STEP_EVENTS = (Cycle, Clip, EvalModeStep)
_TELLING = (*STEP_EVENTS, BuiltInForward)
_REPEATING = (*_TELLING, Pass)


@dataclass(slots=True, eq=False)
class Habits:
    """What one optimizer's steps do."""

    # Per watched step: its events, and the marks of its calls.
    steps: deque[Counter[Hashable]] = field(default_factory=lambda: deque(maxlen=REMEMBERED_STEPS))
    # How often a step does each usual thing.
    usual: dict[Hashable, float] = field(default_factory=dict)
    # The lines of the backward passes that serve it.
    backward_sites: set[int] = field(default_factory=set)
    last_step: int = 0
    # Steps that are not in the tallies yet, and the parts of an event that rounding left over.
    unwatched: int = 0
    owed: dict[Hashable, float] = field(default_factory=dict)

    def learn(self, noted: Counter[Hashable]) -> None:
        unchanged = len(self.steps) == REMEMBERED_STEPS and self.steps[0] == noted
        self.steps.append(noted)
        if not unchanged:
            seen = Counter(thing for step in self.steps for thing in step)
            self.usual = {
                thing: sum(step[thing] for step in self.steps) / len(self.steps)
                for thing, steps in seen.items()
                if 2 * steps >= REMEMBERED_STEPS
            }


class Sleep:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._noted: Counter[Hashable] = Counter()
        self._habits: list[Habits] = []
        self._usual: set[Hashable] = set()
        self._quiet_until: dict[Hashable, float] = {}
        self._awake_until = 0

    def note(self, thing: Hashable) -> None:
        """An event of a watched step, or the mark of one of its calls."""
        if len(self._noted) < MAX_NOTED:
            self._noted[thing] += 1

    def is_usual(self, thing: Hashable) -> bool:
        return thing in self._usual

    @hide_from_compiler
    def is_due(self, cause: Hashable, step: int) -> bool:
        return cause not in self._usual and step >= self._quiet_until.get(cause, 0)

    def heed(self, cause: Hashable, step: int, growth: float = GROWTH) -> None:
        if len(self._quiet_until) >= MAX_CAUSES:
            self._quiet_until.clear()
        if step >= self._quiet_until.get(cause, 0):
            self._quiet_until[cause] = growth * step

    def ignore(self, cause: Hashable) -> None:
        self._quiet_until[cause] = math.inf

    def watched(self, habits: Habits, step: int, fair: bool) -> None:
        """End a step that was watched whole. One that woke the probe is no fair sample."""
        noted, self._noted = self._noted, Counter()
        self._settle(habits)
        habits.last_step = step
        telling = (thing for thing in noted if isinstance(thing, _TELLING))
        if any(all(thing not in earlier for earlier in habits.steps) for thing in telling):
            self._awake_until = step + REMEMBERED_STEPS
        if fair:
            habits.learn(noted)
            others = [known for known in self._habits if known is not habits]
            self._habits = [*others[1 - MAX_OPTIMIZERS :], habits]
            self._usual = {thing for known in self._habits for thing in known.usual}

    def missed(self, habits: Habits, step: int, as_usual: int) -> None:
        """End steps that were not watched, or only in part, so many of them like the usual."""
        habits.unwatched += as_usual
        habits.last_step = step
        if self._noted:
            self._noted = Counter()

    def may_begin(self, step: int) -> bool:
        return step >= self._awake_until and all(
            len(habits.steps) == REMEMBERED_STEPS or step - habits.last_step > LONGEST_TURN
            for habits in self._habits
        )

    def is_alone(self, habits: Habits, step: int) -> bool:
        return all(h is habits or step - h.last_step > LONGEST_TURN for h in self._habits)

    def settle(self) -> None:
        for habits in self._habits:
            self._settle(habits)

    def _settle(self, habits: Habits) -> None:
        steps, habits.unwatched = habits.unwatched, 0
        for thing, share in habits.usual.items() if steps else ():
            if isinstance(thing, _REPEATING):
                whole, habits.owed[thing] = divmod(share * steps + habits.owed.get(thing, 0), 1)
                if whole:
                    self._recorder.count(thing, habits.last_step - 1, int(whole))
