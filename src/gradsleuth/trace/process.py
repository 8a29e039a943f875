"""Records about the watched process and the user's code."""

from gradsleuth.trace.base import Part, Record


class Header(Record, frozen=True):
    pid: int
    started: float
    python: str = ""
    torch: str = ""
    cpu_capability: str = ""


class Machine(Record, frozen=True):
    """Written by the launcher, when the script has died of an illegal instruction."""

    features: tuple[str, ...] = ()
    torch: str = ""
    kernels: str = ""


class Progress(Record, frozen=True):
    """How far the process has come. Each replaces the one before."""

    steps: int = 0
    backwards: int = 0
    seconds: float = 0.0
    rank: int = 0
    world_size: int = 1
    # Empty while it runs; then "exit", "crash", "interrupt", or "stop" when we cut it short.
    ending: str = ""
    # torch.compile has been used, which rules out following single ops.
    compiled: bool = False


class SourceFile(Record, frozen=True):
    path: str
    text: str


class Site(Record, frozen=True):
    """A place in the user's code, reached through one chain of the user's own callers."""

    id: int
    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    function: str = ""
    caller: int = 0
    # The library other than torch that this line called into on the way to the event, if any.
    via: str = ""


class ObserverFailed(Record, frozen=True):
    observer: str
    error: str
    # It was switched off for something that the script does, and `error` says what.
    expected: bool = False


class Operand(Part, frozen=True):
    """A tensor that was at hand when the script died."""

    name: str
    # "input", "parameter", "buffer", "target" or "local"; or, unknown to torch, an "attribute", or
    # the weight of a layer that is "listed" in one.
    role: str
    device: str
    dtype: str
    site: int = 0

    def differs_from(self, others: "list[Operand]") -> bool:
        """Whether none of the others shares its device or, between floats, its dtype."""
        floats = {other.dtype for other in others if "float" in other.dtype}
        return self.device not in {other.device for other in others} or (
            "float" in self.dtype and bool(floats) and self.dtype not in floats
        )


class Crash(Record, frozen=True):
    """An exception that came out of torch. The script died of the last one, if it died."""

    step: int
    site: int
    # "forward", "loss", "backward" or "other".
    phase: str
    kind: str
    message: str
    call_site: int = 0
    # That forward pass ran with grad switched off.
    no_grad: bool = False
    model: int = 0
    operands: tuple[Operand, ...] = ()
    # For a backward: the latest optimizer step, and whether it came after a forward pass in use.
    step_site: int = 0
    stepped_since_forward: bool = False
    # Whether the interpreter itself reported it, so that nothing caught it.
    uncaught: bool = False
