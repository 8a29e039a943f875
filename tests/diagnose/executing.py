"""An executor for a script, with the first execution that `diagnose` and `fix` would make."""

import contextlib

from sandboxed import write

from gradsleuth.diagnose.loop import first_execution
from gradsleuth.judge.config import Config
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.executor import Executor
from gradsleuth.sandbox.confine import why_unconfined


@contextlib.contextmanager
def executing(folder, text):
    write(folder, {"train.py": text})
    options = {"steps": 20_000, "budget": 900, "confined": why_unconfined() is None}
    with contextlib.chdir(folder), Executor(["train.py"], Config(), **options) as executor:
        yield executor, first_execution(executor)


def edit(folder, text):
    return Change("an edit", {str(folder / "train.py"): text.encode()})
