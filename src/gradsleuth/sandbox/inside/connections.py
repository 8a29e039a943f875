"""Notes the first connection of an execution that has the network, and refuses those of others."""

import errno
import os
import sys
from typing import Any

from gradsleuth.sandbox.caches import CONNECTED
from gradsleuth.sandbox.inside.state import busy, state
from gradsleuth.sandbox.mirror import is_within

_SENDS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})


def _check(address: Any) -> None:
    sandbox = state.sandbox
    if isinstance(address, tuple):
        if sandbox.sockets:
            os.makedirs(state.path(CONNECTED), exist_ok=True)
            return
    elif sandbox.sockets or sandbox.overlaid:  # An overlay leads to no socket outside it.
        return
    else:
        name = os.fsdecode(bytes(address) if isinstance(address, bytearray) else address)
        # The workers of a DataLoader talk through a socket in the shadow, or a nameless one.
        if name.startswith("\0") or is_within(os.path.realpath(name), sandbox.root):
            return
    raise PermissionError(errno.EACCES, f"gradsleuth keeps this run from connecting to {address!r}")


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event in _SENDS and args[1] is not None:
        with busy:
            _check(args[1])


def install() -> None:
    sys.addaudithook(_hook)
