"""Measure the CPU time and peak memory of `diagnose` on pretrained models.

Run: python benchmarks/big_models.py [ROW ...] [--lora FOLDER] [--busy]   (Linux only)

Each is set against the plain script.

The rows are `lora`, which runs FOLDER/sft.py, `encoder` and `large-encoder`. Models that are not in
Hugging Face's cache are downloaded by the plain run, so measure a second time.

The budget goes by the clock. With --busy it is stretched by as much as the plain run had to wait
for a core, so that `diagnose` gets about the CPU time that the default gives on an idle machine.
"""

import argparse
import contextlib
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from cost_processes import GRADSLEUTH, HERE, MEGABYTE, PYTHON, Measured, new_folder, start

DEFAULT_BUDGET_S = 240
SAMPLE_EVERY_S = 0.25
ENCODERS = {
    "encoder": "sentence-transformers/all-MiniLM-L6-v2",
    "large-encoder": "FacebookAI/xlm-roberta-base",
}


@dataclass
class Usage:
    run: Measured
    seconds: float = 0.0
    cpu: float = 0.0
    # The kernel's high-water mark of the largest process.
    peak: int = 0
    # The most that the others held beside it, in pages of their own.
    others: int = 0

    def __str__(self) -> str:
        return (
            f"{self.cpu:.0f} CPU s in {self.seconds:.0f} s, peak {self.peak / MEGABYTE:,.0f} MB, "
            f"and {self.others / MEGABYTE:,.0f} MB in other processes"
        )


def measured(command, project: Path, scratch) -> Usage:
    folder = new_folder(scratch)
    shutil.copytree(project, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    began, usage = time.monotonic(), Usage(start(command, folder, {}))
    # A halted execution is killed, and no parent's count includes it. So each process is sampled.
    leader, seconds = psutil.Process(usage.run.process.pid), {}
    while usage.run.process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, KeyError):
            family = [leader, *leader.children(recursive=True)]
            seconds |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
            *others, largest = sorted(family, key=_high_water)
            if (peak := _high_water(largest)) > usage.peak:
                usage.peak = peak
                usage.others = sum(one.memory_full_info().uss for one in others)
        time.sleep(SAMPLE_EVERY_S)
    usage.seconds, usage.cpu = time.monotonic() - began, sum(seconds.values())
    return usage


def _high_water(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def measure_row(name: str, options, scratch) -> None:
    if name == "lora":
        project, target = options.lora, ["sft.py"]
    else:
        project, target = new_folder(scratch), ["train.py", ENCODERS[name]]
        shutil.copyfile(HERE / "big_finetune.py", project / "train.py")
    plain = measured([*PYTHON, *target], project, scratch)
    if plain.run.process.returncode:
        raise plain.run.failure("failed")
    print(f"{name}\n  plain: {plain}", flush=True)
    budget = round(DEFAULT_BUDGET_S * (max(plain.seconds / plain.cpu, 1) if options.busy else 1))
    flags = ["--budget", str(budget), "--allow-unconfined", "--json", "result.json"]
    ours = measured([*GRADSLEUTH, "diagnose", *flags, *target], project, scratch)
    if not (ours.run.folder / "result.json").exists():
        raise ours.run.failure("gave no result")
    print(f"  diagnose --budget {budget}: {ours}")
    print(
        f"  {ours.cpu / plain.cpu:.1f} times the CPU time, and {ours.peak / plain.peak:.2f} times "
        f"the memory ({(ours.peak + ours.others) / plain.peak:.2f} with the other processes)"
    )
    # To give up would be cheap too.
    result = ours.run.result
    for item in result["checklist"]:
        print(f"  {item['status']:8}{item['name']}: {item['detail']}")
    for finding in result["findings"]:
        print(f"  {finding['severity']} {finding['rule']}: {finding['verdict']}")
    print(*result.get("problems", ()), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--lora", type=Path, metavar="FOLDER", help="a project with an sft.py")
    parser.add_argument("--busy", action="store_true", help="stretch the budget by the load")
    options = parser.parse_args()
    known = [*["lora"] * bool(options.lora), *ENCODERS]
    if unknown := [row for row in options.rows if row not in known]:
        parser.error(
            f"no row `{unknown[0]}`: there are {', '.join(ENCODERS)}, and lora with --lora"
        )
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows or known:
            measure_row(name, options, scratch)


if __name__ == "__main__":
    main()
