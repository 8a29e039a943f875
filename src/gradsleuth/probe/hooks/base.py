"""The guard between the user's call and our code."""

from collections.abc import Callable
from typing import Any, ClassVar

from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.tracebacks import remove_our_frames

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Outlet:
    """Where the patches find the probe. A forked child plugs in its own, and None ends watching."""

    def __init__(self, probe: Probe | None) -> None:
        self.probe = probe


class Unwatched(tuple[Args, Kwargs]):
    """The token of a call that the probe sleeps through: its arguments, for if it fails."""

    __slots__ = ()


@hide_from_compiler
def guarded(
    probe: Probe, name: str, action: Callable[..., Any], *args: Any, catch_up: bool = True
) -> Any:
    """Run our code unseen by compilers and modes, and keep its exceptions from the user's."""
    compiler = internals.set_eval_frame(None)
    try:
        with probe.lock, internals.no_function_modes():
            if catch_up and probe.backlog is not None:
                _catch_up(probe)
            if not internals.dispatch_modes():
                return action(probe, *args)
            with internals.no_dispatch_modes():
                return action(probe, *args)
    except Exception as error:
        probe.fail(name, error)
        return None
    finally:
        internals.set_eval_frame(compiler)


def _catch_up(probe: Probe) -> None:
    try:
        with internals.no_dispatch_modes():
            probe.catch_up()
    except Exception as error:
        probe.fail("step", error)


class Hook:
    """Wraps one function. `enter` returns a token for `leave` and `abort`, or None to skip them."""

    # The name under which a failure is reported. Once failed, the hook only passes calls on.
    name: ClassVar[str]
    # Its calls mean nothing to a probe that sleeps.
    sleeps: ClassVar[bool] = False

    def __init__(self, outlet: Outlet) -> None:
        self.outlet = outlet

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        return args, kwargs

    def leave(self, probe: Probe, token: Any, result: Any) -> None: ...

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None: ...

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or (self.sleeps and not probe.awake) or self.name in probe.failed:
            return None
        return guarded(probe, self.name, self.enter, args, kwargs)

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if type(token) is not Unwatched and (probe := self.outlet.probe) is not None:
            guarded(probe, self.name, self.leave, token, result)

    @hide_from_compiler
    def failed(self, token: Any, error: BaseException) -> None:
        if (probe := self.outlet.probe) is not None:
            guarded(probe, self.name, self._abort, token, error)
            # When one rank halts, the others' collectives fail. Their handlers must not run.
            if not isinstance(error, StopIteration) and probe.should_stop():
                probe.halt()

    def _abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        if probe.flow.allowance > 0:
            remove_our_frames(error)
        if type(token) is Unwatched:
            probe.wake()
            token = self.enter(probe, *token)
        if token is not None:
            self.abort(probe, token, error)


def argument(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)
