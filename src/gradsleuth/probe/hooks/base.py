"""The guard between the user's call and our code."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from gradsleuth.probe.routine import NAME as ROUTINE
from gradsleuth.probe.routine import Expected, Unwatched
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Outlet:
    """Where the patches find the probe. A forked child plugs in its own, and None ends watching."""

    def __init__(self, probe: Probe | None) -> None:
        self.probe = probe


def guarded(probe: Probe, name: str, action: Callable[..., Any], *args: Any) -> Any:
    """Run our code unseen by compilers and modes, and keep its exceptions from the user's."""
    compiler = internals.set_eval_frame(None)
    try:
        with internals.no_function_modes():
            if not internals.dispatch_modes():
                return action(probe, *args)
            with internals.no_dispatch_modes():
                return action(probe, *args)
    except Exception as error:
        probe.fail(name, error)
        return None
    finally:
        internals.set_eval_frame(compiler)


class Hook:
    """Wraps one function. `enter` returns a token for `leave` and `abort`, or None to skip them."""

    # The name under which a failure is reported. Once failed, the hook only passes calls on.
    name: ClassVar[str]
    # Its call may be part of a routine step. Any other wakes the observers,
    regular: ClassVar[bool] = False
    # unless they can hear of it while they rest.
    independent: ClassVar[bool] = False

    def __init__(self, outlet: Outlet) -> None:
        self.outlet = outlet

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        return args, kwargs

    def leave(self, probe: Probe, token: Any, result: Any) -> None: ...

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None: ...

    def mark(self, args: Args) -> object:
        """What two regular calls must share for the second to be let through unwatched."""
        return self

    def let_through(self, probe: Probe, expected: Expected, args: Args, kwargs: Kwargs) -> Any:
        if expected.site is None:
            return None
        probe.routine.inside = True
        return Unwatched(self, expected.site, args, kwargs)

    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or self.name in probe.failed:
            return None
        routine = probe.routine
        if not routine.followed or self.independent or probe.local.in_loader:
            return guarded(probe, self.name, self.enter, args, kwargs)
        if routine.inside and self.regular:
            return None
        try:
            mark = self.mark(args) if self.regular else None
        except Exception:
            mark = None
        if routine.resting:
            if expected := routine.expects(mark):
                return self.let_through(probe, expected, args, kwargs)
            guarded(probe, ROUTINE, wake)
            return guarded(probe, self.name, self.enter, args, kwargs)
        return guarded(probe, self.name, self._enter_and_note, mark, args, kwargs)

    def _enter_and_note(self, probe: Probe, mark: object, args: Args, kwargs: Kwargs) -> Any:
        outermost = not probe.routine.is_busy()
        token = self.enter(probe, args, kwargs)
        probe.routine.note(mark, outermost)
        return token

    def after(self, token: Any, result: Any) -> None:
        if (probe := self.outlet.probe) is None:
            return
        if type(token) is not Unwatched:
            guarded(probe, self.name, self.leave, token, result)
            return
        routine, token.result = probe.routine, result
        routine.inside = False
        if routine.resting and routine.loss is None:
            routine.unwatched.append(token)

    def failed(self, token: Any, error: BaseException) -> None:
        if (probe := self.outlet.probe) is not None:
            if type(token) is Unwatched:
                token = guarded(probe, ROUTINE, _wake_within, token)
            if token is not None:
                guarded(probe, self.name, self.abort, token, error)
            # When one rank halts, the others' collectives fail. Their handlers must not run.
            if probe.should_stop():
                probe.halt()


def wake(probe: Probe) -> None:
    probe.routine.wake()


def _wake_within(probe: Probe, call: Unwatched) -> Any:
    probe.routine.inside, probe.routine.loss = False, None
    probe.routine.wake()
    return probe.routine.tell_of(call)


def caller_mark() -> tuple[int, int, int]:
    """For `mark` of a hook with a `before` of its own: the calling line, and that line's caller."""
    # Above this frame are `mark`, both `before`s and the wrapper.
    frame = sys._getframe(5)
    outer = frame.f_back
    return id(frame.f_code), frame.f_lasti, outer.f_lasti if outer else 0


def argument(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


for _function in (
    guarded,
    caller_mark,
    *(Hook.before, Hook.after, Hook.failed, Hook.mark, Hook.let_through),
):
    internals.hide_from_compiler(_function)
