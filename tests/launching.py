"""Runs `gradsleuth run` on a program, as a user would, in a folder of the test's."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent
PROGRAMS = TESTS / "stacks" / "programs"
TIMEOUT_S = 600


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def found(self):
        return [(finding["rule"], finding["line"]) for finding in self.report["findings"]]


def start(folder, *arguments):
    paths = os.pathsep.join(filter(None, [str(TESTS / "scripts"), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, report=None):
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT_S)
    finally:
        process.terminate()
    assert report is None or report.exists(), stderr
    parsed = json.loads(report.read_text()) if report else {}
    return Finished(process.returncode, stdout, stderr, parsed)


def sleuth(folder, command, *arguments):
    report = folder / "report.json"
    return finish(start(folder, "-m", "gradsleuth", command, "--json", report, *arguments), report)


def lines_marked(path, mark):
    lines = enumerate(Path(path).read_text().splitlines(), 1)
    return [n for n, line in lines if mark in line.partition("# here: ")[2].split(", ")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
