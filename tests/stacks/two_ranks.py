"""Runs scripts one after another on two ranks, each with a probe and a folder of its own.

python two_ranks.py watch|trace|experiment FOLDER SCRIPT...
"""

import contextlib
import runpy
import sys
from pathlib import Path

import torch.distributed as dist
import torch.multiprocessing as mp

from gradsleuth.experiments.values import gates
from gradsleuth.experiments.values.loading import start_tracing
from gradsleuth.probe.attach import Session
from gradsleuth.trace.file import SUFFIX, Writer
from gradsleuth.trace.plan import Plan

TRACER = "gradsleuth.experiments.values.tracer:Tracer"
EXPERIMENTER = "gradsleuth.experiments.runner:Experimenter"
PLANS = {
    "watch": Plan(),
    "trace": Plan(synchronous=True, observers=(TRACER,)),
    "experiment": Plan(synchronous=True, observers=(TRACER, EXPERIMENTER), experiment_seconds=3600),
}


def work(rank, folder, scripts, plan):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    for script in scripts:
        traces = folder / script.parent.name / script.stem
        traces.mkdir(parents=True, exist_ok=True)
        with start_tracing([str(script.parent)]) if plan.observers else contextlib.nullcontext():
            session = Session(plan, Writer(traces / f"{rank}{SUFFIX}").write)
            runpy.run_path(str(script), run_name="__main__")
            session.close("exit")
        gates.runtime.__init__()
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    sys.path.insert(1, str(Path(__file__).parents[1] / "scripts"))
    folder, *scripts = (Path(argument).resolve() for argument in sys.argv[2:])
    mp.start_processes(work, (folder, scripts, PLANS[sys.argv[1]]), nprocs=2, start_method="fork")
