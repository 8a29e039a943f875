"""What our process tells the watched one, through files in the run's folder."""

import os
from pathlib import Path
from typing import Literal

import msgspec

# Holds the run's folder. The bootstrap in launch/inject repeats this name and the two below it,
# since it must work where gradsleuth cannot be imported.
FOLDER_VARIABLE = "GRADSLEUTH_RUN"
STARTED = "started"
FAILED = "failed"

# Holds the version of torch, and on a second line the CPU kernels that it chose.
TORCH_SEEN = "torch-seen"
# Asks every watched process to halt. A process that reaches the plan's last step writes it too.
STOP = "stop"
# Tells halted processes that their parents are gone, so that their exit can set nothing off.
RELEASE = "release"

KEEPER = "gradsleuth.experiments.late.keeper:Keeper"
REPLAYER = "gradsleuth.experiments.late.replayer:Replayer"

_PLAN = "plan.json"


class Sandbox(msgspec.Struct, frozen=True):
    """What `sandbox.inside` sets up in each process of a throwaway execution."""

    root: str
    writable: tuple[str, ...] = ()
    sockets: bool = False
    edited: tuple[str, ...] = ()
    # The kernel sends writes to the shadow, so that Python need not.
    overlaid: bool = False
    publishes: bool = False


class Intervention(msgspec.Struct, frozen=True):
    """A remedy that is applied from inside the process, where the source offers no edit."""

    kind: Literal["rate", "decay", "clip", "clear", "standardise", "fill"]
    factor: float = 1.0


class Keeping(msgspec.Struct, frozen=True, kw_only=True):
    """How the step at which a run breaks is kept."""

    # In bytes, for all that a job keeps.
    limit: int
    # The run's own, if empty.
    folder: str = ""
    # A re-run halts at a NaN, or at a spike above `above`. It may have resumed, so it is told what
    # the run's first loss was.
    halts: bool = False
    above: float | None = None
    first_loss: float | None = None


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    # Halt after this many weight updates.
    steps: int | None = None
    # Steps to watch closely, besides those that the probe samples.
    deep_steps: tuple[int, ...] = ()
    # Read every loss at once, also where that makes the host wait for the device.
    synchronous: bool | None = None
    # Functions, as "module:name", to call with the plan before the script starts.
    preludes: tuple[str, ...] = ()
    # Further observer classes, as "module:name".
    observers: tuple[str, ...] = ()
    # What `experiments.runner:Experimenter` may spend. Most of it comes after the script's end.
    experiment_seconds: float = 60.0
    # By `time.time()`. Until then, a slow model's experiments may take time that no re-run needs.
    budget_ends: float = 0.0
    sandbox: Sandbox | None = None
    # Added to each of torch's seeds, the script's own included.
    seed: int = 0
    intervention: Intervention | None = None
    # The columns that hold groups and time, if the user has named them.
    groups: str = ""
    time: str = ""
    # Measure every batch of every validation, so that two runs can be set against each other.
    audited: bool = False
    # For `KEEPER`, and the file of a kept step for `REPLAYER`.
    keeping: Keeping | None = None
    replay: str = ""


def write_plan(folder: Path, plan: Plan) -> None:
    # Several nodes may share the folder, and none may read a plan that is half written.
    draft = folder / f"{_PLAN}.{os.urandom(8).hex()}"
    draft.write_bytes(msgspec.json.encode(plan))
    draft.replace(folder / _PLAN)


def read_plan(folder: Path) -> Plan:
    return msgspec.json.decode((folder / _PLAN).read_bytes(), type=Plan)
