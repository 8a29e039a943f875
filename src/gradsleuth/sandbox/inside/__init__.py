"""What is set up inside each Python of a throwaway execution, before the script starts."""

import os

from gradsleuth.sandbox.environment import RANKS
from gradsleuth.sandbox.inside import clients, connections, http, redirect, renames
from gradsleuth.sandbox.inside.state import state
from gradsleuth.trace.plan import Plan, Sandbox
from gradsleuth.trace.ranks import rank_label


def prelude(plan: Plan) -> None:
    if plan.sandbox is not None:
        install(plan.sandbox)


def install(sandbox: Sandbox) -> None:
    """Patch this process for good. A forked one calls it again, to move to its own shadow."""
    is_patched = bool(state.sandbox.root)
    state.move(sandbox)
    state.note(RANKS, rank_label(os.environ))
    if is_patched:
        return
    connections.install()
    renames.install() if sandbox.overlaid else redirect.install(state.mirror)
    if not sandbox.publishes:
        http.install()
        clients.install()
