"""Tells whether a command hands its work to a daemon, whose processes we cannot confine."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gradsleuth.sandbox.programs import QUEUES
from gradsleuth.sandbox.shadow import scripts_in

_OTHERS = "docker|docker-compose|podman|nerdctl|kubectl|ray|ssh|pdsh|tmux|screen|sky|modal|torchx"
_LAUNCHERS = "|".join((*QUEUES, _OTHERS))
# Programs that run the rest of their line.
_PREFIXES = r"(?:(?:\w+=\S*|-\S+|\d+\w?|env|exec|nohup|nice|sudo|time|timeout|uv run|then|do)\s+)*"
_IN_SHELL = re.compile(rf"(?:^|[;&|(`]|\s-c\s)\s*{_PREFIXES}(?:\S*/)?({_LAUNCHERS})(?:\s|$)", re.M)
_OTHER_NODES = re.compile(r"\b(mpirun|mpiexec|deepspeed|horovodrun)\b.*\s(-H|--?host\w*)\b")
_AS_LIBRARY = re.compile(r"(?:launcher=|^\s*(?:import|from)\s+)(submitit)|launcher=(ray|rq)", re.M)
_RAY_CLUSTER = re.compile(r"""\b(ray)\.init\(\s*(?:["']|[^)]*\baddress\s*=)""")
_RAY = re.compile(r"^\s*(?:import|from)\s+(ray)\b", re.M)


def daemon_in(command: Sequence[str], cwd: str, env: Mapping[str, str]) -> str | None:
    """The name of such a launcher, in the command or in a script that it names."""
    line = " ".join([os.path.basename(command[0]), *command[1:]])
    searches = [(pattern, line) for pattern in (_IN_SHELL, _OTHER_NODES, _AS_LIBRARY)]
    for path in scripts_in(command, cwd).values():
        text = Path(path).read_text(errors="replace") if os.access(path, os.R_OK) else ""
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        python = [_AS_LIBRARY, _RAY if env.get("RAY_ADDRESS") else _RAY_CLUSTER]
        shell = [_IN_SHELL, _OTHER_NODES, _AS_LIBRARY]
        searches += [(pattern, text) for pattern in (shell if path.endswith(".sh") else python)]
    found = next(filter(None, (pattern.search(text) for pattern, text in searches)), None)
    return next(filter(None, found.groups())) if found else None
