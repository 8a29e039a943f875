from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import survived
from gradsleuth.source.code import Code
from gradsleuth.trace.process import Machine


@rule("fact", subject=survived)
def cpu_build_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """The script dies of an illegal instruction.

    Some compiled library was built for CPU features that this machine lacks. torch picks its own
    kernels at run time, so it is seldom torch itself, unless `ATEN_CPU_CAPABILITY` forces a choice
    or it was built from source elsewhere.

    ```diff
    - os.environ["ATEN_CPU_CAPABILITY"] = "avx512"
      import torch
    ```
    """
    if (machine := next(iter(run.all(Machine)), None)) is None:
        return
    build = "torch had not finished loading"
    if machine.torch:
        build = f"torch {machine.torch} had chosen its {machine.kernels} kernels"
    yield finding(
        "error",
        "the script died of an illegal CPU instruction",
        None,
        seen=f"this CPU has {', '.join(machine.features) or 'no vector extension that we know'}; "
        f"{build}",
        help="run with `python -X faulthandler` to see which library it was, "
        "and install a build of it "
        "for this CPU; for torch itself, try `ATEN_CPU_CAPABILITY=default`",
        crashed=True,
    )
