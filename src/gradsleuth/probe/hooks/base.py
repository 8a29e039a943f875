"""The guard between the user's call and our code."""

from collections.abc import Callable
from typing import Any, ClassVar

from gradsleuth.probe import seams
from gradsleuth.probe.state import Probe

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Outlet:
    """Where the patches find the probe. A forked child plugs in its own, and None ends watching."""

    def __init__(self, probe: Probe | None) -> None:
        self.probe = probe


def guarded(probe: Probe, name: str, action: Callable[..., Any], *args: Any) -> Any:
    """Run our code unseen by compilers and modes, and keep its exceptions from the user's."""
    compiler = seams.set_eval_frame(None)
    try:
        with seams.no_function_modes(), seams.no_dispatch_modes():
            return action(probe, *args)
    except Exception as error:
        probe.fail(name, error)
        return None
    finally:
        seams.set_eval_frame(compiler)


class Hook:
    """Wraps one function. `enter` returns a token for `leave` and `abort`, or None to skip them."""

    # The name under which a failure is reported. Once failed, the hook only passes calls on.
    name: ClassVar[str]

    def __init__(self, outlet: Outlet) -> None:
        self.outlet = outlet

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        return args, kwargs

    def leave(self, probe: Probe, token: Any, result: Any) -> None: ...

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None: ...

    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or self.name in probe.failed:
            return None
        return guarded(probe, self.name, self.enter, args, kwargs)

    def after(self, token: Any, result: Any) -> None:
        if (probe := self.outlet.probe) is not None:
            guarded(probe, self.name, self.leave, token, result)

    def failed(self, token: Any, error: BaseException) -> None:
        if (probe := self.outlet.probe) is not None:
            guarded(probe, self.name, self.abort, token, error)
            # When one rank halts, the others' collectives fail. Their handlers must not run.
            if probe.should_stop():
                probe.halt()


def argument(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


for _function in (guarded, Hook.before, Hook.after, Hook.failed):
    seams.hide_from_compiler(_function)
