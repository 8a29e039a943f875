"""Decides which steps are watched, and how closely.

A sampled step reads values and scores its batch. A deep step also follows every op. Both are
dense at first and then geometrically rarer, and the probe sleeps between them. They go by step
number and not by the clock, so a run gives the same findings on a busy machine.
"""

import math
from dataclasses import dataclass

from gradsleuth.trace.plan import Plan

# Up to this step a run may be a short one, whose every sample counts. Each pair of growth factors
# is for before it and after it.
EARLY_STEPS = 256
# The second still leaves five samples in the last 30% of a run, which rules take for its end.
SAMPLE_GROWTH = (1.04, 1.07)
# Losses wait on their device for a sampled step, so this is also how late a NaN can be noticed.
MAX_SAMPLE_GAP = 1_000
# A deep step costs about one more step, and grows with the number of ops, up to which these hold.
DEEP_GROWTH = {80: (1.25, 1.5), 2_000: (1.5, 2.0), math.inf: (4.0, 2.0)}
# Backward passes to follow per deep step: enough for a GAN's three.
TRACED_BACKWARDS = 3
# Deep steps that one optimizer's trouble may ask for, in all.
MAX_ALARMS = 24
# Another optimizer that stepped within this many updates is taken to be taking turns.
TURN_STEPS = 6


@dataclass(slots=True, eq=False)
class Pace:
    """One optimizer's place in the schedule. The flags are for its coming step."""

    deep: bool = True
    sampled: bool = True
    next_deep: float = 0.0
    next_sample: float = 0.0
    last_step: int = 0
    alarms: int = 0
    # A loss above this asks for a deep step.
    ceiling: float = math.inf
    muted: bool = False


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self._asked = frozenset(plan.deep_steps)
        self._waiting: list[Pace] = []
        self._stepless = 0
        # Backward passes still to follow closely.
        self.credit = TRACED_BACKWARDS
        self.sampled = True
        # The loss is spelled out by hand, so that only deep steps can score it.
        self.needs_deep_scores = False

    def started(self, pace: Pace) -> None:
        if pace.muted:
            pace.deep = pace.sampled = False
        else:
            self.credit, self.sampled = TRACED_BACKWARDS, True

    def look_closer(self, pace: Pace) -> None:
        if pace.alarms < MAX_ALARMS and not pace.deep:
            pace.alarms += 1
            pace.next_deep = 0

    def steps_left(self, pace: Pace, fit_steps: int, step: int) -> float:
        """How many more steps may go by before the one after which a window opens."""
        asked = min((later - step for later in self._asked if later > step), default=math.inf)
        return min(pace.next_sample - fit_steps, pace.next_deep - fit_steps, asked) - 1

    def backward_done(self) -> None:
        self.credit = max(self.credit - 1, 0)
        self._stepless += 1
        if self._stepless >= 8:
            # A loop that never steps has no other clock.
            self.sampled = self._stepless & (self._stepless - 1) == 0
            self.credit = int(self.sampled)

    def stepped(self, pace: Pace, fit_steps: int, step: int, ops: int) -> None:
        self._stepless = 0
        pace.last_step = step
        late, due = fit_steps >= EARLY_STEPS, fit_steps >= pace.next_deep
        pace.deep = (due or step in self._asked) and not pace.muted
        if due:
            growth = next(pair for most, pair in DEEP_GROWTH.items() if ops <= most)[late]
            pace.next_deep = int(fit_steps * growth ** (0.4 if self.needs_deep_scores else 1))
        pace.sampled = pace.deep or (fit_steps >= pace.next_sample and not pace.muted)
        if pace.sampled:
            pace.next_sample = min(int(fit_steps * SAMPLE_GROWTH[late]), fit_steps + MAX_SAMPLE_GAP)
        if pace.sampled or self._waiting:
            self._waiting = [
                other
                for other in {pace, *self._waiting}
                if other.sampled and step - other.last_step < TURN_STEPS
            ]
        self.sampled = bool(self._waiting)
        self.credit = TRACED_BACKWARDS * any(other.deep for other in self._waiting)
