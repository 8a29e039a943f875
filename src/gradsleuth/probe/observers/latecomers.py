"""Weights that join a training under way: unfrozen ones, and those of a new copy of the model."""

from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import ModelState, ParamState

# Deep steps are rare by then, so this many more are asked for, on the first few occasions.
CLOSER_LOOKS = 4
MAX_OCCASIONS = 3


class Latecomers(Observer):
    name = "latecomers"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._models: set[ModelState] = set()
        self._frozen: list[ParamState] = []
        self._looks = self._occasions = 0

    def after_forward(self, forward: Forward, call: Call) -> None:
        model = forward.model
        if forward.grad and model not in self._models and not model.muted:
            self._models.add(model)
            trained = (other for other in self._models if other.fit is not None)
            if model.fit is None and any(m.record.layout == model.record.layout for m in trained):
                self._look_closer()

    def after_step(self, step: Step) -> None:
        if step.sampled:
            self._note_thaw()
        if step.deep:
            self._looks = max(self._looks - 1, 0)
            params = (state for model in self._models for state in model.params)
            self._frozen = [state for state in params if _is_trainable(state) is False]
        elif self._looks:
            self.probe.schedule.look_closer(step.fit.pace)

    def _note_thaw(self) -> None:
        if thawed := set(filter(_is_trainable, self._frozen)):
            for state in thawed:
                self.probe.registry.revise(state, unfrozen_step=self.probe.step)
            self._frozen = [state for state in self._frozen if state not in thawed]
            self._look_closer()

    def _look_closer(self) -> None:
        if self._occasions < MAX_OCCASIONS:
            self._occasions, self._looks = self._occasions + 1, CLOSER_LOOKS


def _is_trainable(state: ParamState) -> bool | None:
    tensor = state.tensor()
    return None if tensor is None else tensor.requires_grad
