"""Time `gradsleuth report` on a job of many ranks.

    python benchmarks/merge_ranks.py [--ranks 1024] [--steps 1000]

It trains a small Transformer on two real ranks, and copies rank 1's trace for all further ranks,
each with its own rank, batches and shard. One of them is given other weights, and the report must
name that rank and no other.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from gradsleuth.store.saved import find_run
from gradsleuth.trace.file import SUFFIX, Reader, Writer
from gradsleuth.trace.process import Progress
from gradsleuth.trace.stacks import Fingerprint, Shard

JOB = """
import sys
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

def train(rank, steps):
    dist.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
    torch.manual_seed(0)
    x = torch.randn(3200, 4, 16)
    data = TensorDataset(x, x.mean(1)[:, :4].argmax(1))
    loader = DataLoader(data, 16, sampler=DistributedSampler(data))
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    net = nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Flatten(), nn.Linear(64, 4))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(steps // len(loader)):
        loader.sampler.set_epoch(epoch)
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (int(sys.argv[1]),), nprocs=2)
"""
GRADSLEUTH = (sys.executable, "-m", "gradsleuth")


def real_job(scratch, steps):
    (scratch / "job.py").write_text(JOB)
    target = ("job.py", str(steps), (scratch / "store").as_uri())
    subprocess.run([*GRADSLEUTH, "run", "--run-dir", "runs", *target], cwd=scratch, check=True)
    return find_run(str(scratch / "runs"))


def as_rank(record, rank, ranks, odd):
    if isinstance(record, Progress):
        return replace(record, rank=rank, world_size=ranks)
    if isinstance(record, Shard):
        return replace(record, rank=rank, replicas=ranks)
    if isinstance(record, Fingerprint):
        drift = record.step / 100 if rank == odd else 0
        inside = tuple(value + drift for value in record.inside)
        return replace(record, batch=record.batch ^ rank, inside=inside)
    return record


def multiply(folder, ranks, odd):
    paths = list(folder.glob(f"*{SUFFIX}"))
    traces = [list(Reader(path).read()) for path in paths]
    for path in paths:
        path.unlink()
    for rank in range(ranks):
        records = (as_rank(record, rank, ranks, odd) for record in traces[min(rank, 1)])
        Writer(folder / f"{rank}{SUFFIX}").write(records)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, odd = real_job(Path(scratch), options.steps), options.ranks * 2 // 3
        multiply(folder, options.ranks, odd)
        size = sum(path.stat().st_size for path in folder.iterdir())
        report, started = Path(scratch, "report.json"), time.monotonic()
        child = subprocess.Popen([*GRADSLEUTH, "report", folder, "--json", report])
        usage = os.wait4(child.pid, 0)[2]
        seconds = time.monotonic() - started
        found = [(f["rule"], f["ranks"]) for f in json.loads(report.read_text())["findings"]]
    if found != [("ranks-diverged", [odd])]:
        sys.exit(f"expected ranks-diverged on rank {odd}, and got {found}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{options.ranks:,} traces, {size / 1e6:.0f} MB: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {peak / 1e6:.0f} MB at the peak"
    )


if __name__ == "__main__":
    main()
