"""Runs a script in this process with the value trace on, as `diagnose` does in another."""

import contextlib
import io
import random
import runpy
import sys
import textwrap
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from gradsleuth.analysis.run import runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.experiments.values import gates
from gradsleuth.experiments.values.loading import start_tracing
from gradsleuth.judge.apply import BUG, code_of, judge
from gradsleuth.judge.config import Config
from gradsleuth.judge.result import Result
from gradsleuth.probe.attach import Session
from gradsleuth.rules.flow.graph import flow_of
from gradsleuth.rules.remedies import propose
from gradsleuth.source.project import Project
from gradsleuth.trace.plan import Plan

TRACER = "gradsleuth.experiments.values.tracer:Tracer"


@dataclass
class Traced:
    path: Path
    result: Result
    stdout: str

    @property
    def flow(self):
        return flow_of(self.result.main_run, code_of(self.result.main_run))

    def found(self, rule):
        """Findings on sight and suspicions alike."""
        return [f for f in (*self.result.findings, *self.result.leads) if f.rule == rule]

    def patches(self, finding):
        run = self.result.main_run
        return list(propose(finding, run, Project(code_of(run))))

    @property
    def marked(self):
        lines = self.path.read_text().splitlines()
        return [number for number, line in enumerate(lines, 1) if line.endswith("# here")]

    def assert_nothing_broke(self):
        assert not [problem for problem in self.result.problems if "failed" in problem]
        assert not [check.reason for check in self.result.checks.values() if BUG in check.reason]


def trace_script(path, config=None, observers=(), audited=False):
    store, stdout, path = Store(), io.StringIO(), Path(path).absolute()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(stdout))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.enable_grad())
        stack.callback(random.setstate, random.getstate())
        stack.callback(gates.runtime.__init__)
        stack.callback(_forget_modules_in, path.parent)
        stack.enter_context(start_tracing([str(path.parent)]))
        sys.path.insert(0, str(path.parent))
        stack.callback(sys.path.remove, str(path.parent))
        stack.callback(setattr, sys, "argv", sys.argv)
        sys.argv = [str(path)]
        columns = {"groups": config.groups, "time": config.time} if config else {}
        plan = Plan(synchronous=True, observers=(TRACER, *observers), audited=audited, **columns)
        session = Session(plan, store.add)
        stack.callback(session.close, "exit")
        runpy.run_path(str(path), run_name="__main__")
    result = replace(judge(runs_of([store]), config or Config()), root=str(path.parent))
    return Traced(path, result, stdout.getvalue())


def _forget_modules_in(folder):
    for path in folder.glob("*.py"):
        if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
            del sys.modules[path.stem]


def trace_source(folder, source, **options):
    (path := folder / "train.py").write_text(textwrap.dedent(source))
    traced = trace_script(path, **options)
    traced.assert_nothing_broke()
    return traced


def assert_found_and_mended(folder, source, rule, edit=0):
    """The rule marks the line that ends in `# here`, and with its edit no longer does.

    Returns the script traced before the edit, and after it.
    """
    before = trace_source(folder, source)
    found = before.found(rule)
    assert found, [f.rule for f in (*before.result.findings, *before.result.leads)]
    assert found[0].line in before.marked
    after = trace_source(folder, before.patches(found[0])[edit].texts[str(before.path)])
    assert len(after.found(rule)) < len(found)
    return before, after
