"""Runs scripts one after another on two ranks, each with a probe and a folder of its own.

python two_ranks.py FOLDER SCRIPT...
"""

import runpy
import sys
from pathlib import Path

import torch.distributed as dist
import torch.multiprocessing as mp

from gradsleuth.probe.attach import Session
from gradsleuth.trace.file import SUFFIX, Writer
from gradsleuth.trace.plan import Plan


def work(rank, folder, scripts):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    for script in scripts:
        traces = folder / script.parent.name / script.stem
        traces.mkdir(parents=True, exist_ok=True)
        session = Session(Plan(), Writer(traces / f"{rank}{SUFFIX}").write)
        runpy.run_path(str(script), run_name="__main__")
        session.close("exit")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
    folder, *scripts = (Path(argument).resolve() for argument in sys.argv[1:])
    mp.start_processes(work, (folder, scripts), nprocs=2, start_method="fork")
