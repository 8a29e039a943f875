"""Which commit a run was made from."""

import subprocess

import msgspec

# The script waits for this, and a large checkout on a network disk can take minutes.
TIMEOUT_S = 2.0


class Checkout(msgspec.Struct, frozen=True):
    commit: str
    # Whether a tracked file differed from it. None if git took too long to tell.
    changed: bool | None = None

    def __str__(self) -> str:
        return self.commit[:7] + {True: "+", False: "", None: "?"}[self.changed]


def checkout_of(folder: str) -> Checkout | None:
    """None outside a repository, before its first commit, and without git."""
    if not (commit := _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")):
        return None
    status = _git(folder, "status", "--porcelain", "--untracked-files=no")
    return Checkout(commit, None if status is None else bool(status))


def _git(folder: str, *words: str) -> str | None:
    # Without this option, `git status` writes to the index.
    command = ["git", "--no-optional-locks", *words]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace").strip()
