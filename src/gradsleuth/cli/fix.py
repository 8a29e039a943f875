"""`gradsleuth fix`"""

import argparse
import contextlib
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.ask.fixing import fix_with
from gradsleuth.cli.asking import assistant_of
from gradsleuth.cli.confined import executor_for
from gradsleuth.cli.diagnose import INTERRUPTED_STATUS
from gradsleuth.cli.outputs import check_outputs, config_from, fails, show_result, write_outputs
from gradsleuth.diagnose import fix_report
from gradsleuth.diagnose.fix import Outcome, fix
from gradsleuth.diagnose.loop import first_execution, problems_of
from gradsleuth.findings import Asked
from gradsleuth.judge.result import Result
from gradsleuth.launch.signals import exit_like
from gradsleuth.messages.errors import UsageError
from gradsleuth.report.terminal import Terminal
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.source.patch import Patch
from gradsleuth.source.write import NotWritten, write_all
from gradsleuth.store import saved


def main(arguments: argparse.Namespace) -> int:
    config, terminal = config_from(arguments), Terminal(sys.stderr)
    check_outputs(arguments)
    assistant = assistant_of(arguments)
    with executor_for(arguments, config) as executor:
        executor.progress.say("in a shadow directory: train, then re-run with each edit")
        baseline, asked = first_execution(executor), None
        if assistant is None:
            outcome = fix(executor, baseline)
        else:
            outcome, asked = fix_with(executor, baseline, assistant)
        folder, patch = saved.new_folder(), outcome.version.patch
        result = _saved(executor, baseline, outcome, folder, asked)
        diff, kept, refusal = fix_report.diff_of(patch, result.root), None, None
        interrupted = executor.interrupted.is_set()
        if arguments.write and patch.texts and not interrupted:
            try:
                kept = _write(patch, folder)
            except NotWritten as error:
                refusal = f"nothing was written: {error}"
        write_outputs(replace(result, fix=fix_report.document(outcome, diff, kept)), arguments)
    show_result(result, arguments, terminal)
    terminal.show(["", *fix_report.lines(outcome), *[""] * bool(diff)] if result.findings else [])
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(fix_report.for_terminal(diff) if sys.stdout.isatty() else diff)
        sys.stdout.flush()
    if refusal:
        raise UsageError(refusal)
    terminal.show(["", *fix_report.closing(outcome, kept)])
    mended = outcome.version.execution.result
    status = INTERRUPTED_STATUS if interrupted else mended.status or 0
    if status < 0:
        exit_like(status)
    return status or int(fails(mended if kept else result, config))


def _saved(
    executor: Executor, baseline: Execution, outcome: Outcome, folder: Path, asked: Asked | None
) -> Result:
    """Save the first execution with its verdicts, for `gradsleuth report`."""
    problems = problems_of(executor, baseline) + (asked.problems if asked else ())
    if baseline.result.status and not baseline.result.findings:
        problems += (f"The script failed with {baseline.last_error}",)
    rulings = tuple(
        fix_report.rulings(outcome, (*baseline.result.findings, *baseline.result.leads))
    )
    diagnosis = saved.Diagnosis(
        rulings=rulings, problems=problems, hypotheses=asked.hypotheses if asked else None
    )
    with contextlib.suppress(OSError):
        shutil.copytree(baseline.folder, folder, dirs_exist_ok=True)
    saved.write_diagnosis(folder, diagnosis)
    manifest = saved.read_manifest(baseline.folder)
    return saved.result_of(Traces(baseline.folder), manifest, executor.config, diagnosis)


def _write(patch: Patch, folder: Path) -> dict[str, Path]:
    if not fix_report.is_in_files(patch):
        raise NotWritten("--write changes files that still exist, and not a notebook's cells")
    # Not inside the run's own folder, since old runs are pruned.
    return write_all(patch.before, patch.texts, folder.parent / "originals" / folder.name)
