"""One correct training on two ranks, and the changes that the tests make to it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.judge.apply import BUG, judge
from gradsleuth.judge.config import Config

JOB = """\
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from toy import classes


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return grad * (s + x * s * (1 - s))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(16, 32)
        self.second = nn.Linear(32, 32)
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.second(Swish.apply(self.first(x))).relu())


if not dist.is_initialized():
    dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
x_train, y_train, x_val, y_val = classes(768)
data, held_out = TensorDataset(x_train, y_train), TensorDataset(x_val, y_val)
sampler = DistributedSampler(data)
loader = DataLoader(data, 32, sampler=sampler)
validation = DataLoader(held_out, 64, sampler=DistributedSampler(held_out, shuffle=False))
net = Net()
model = DistributedDataParallel(net)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)
for epoch in range(4):
    sampler.set_epoch(epoch)
    model.train()
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    scheduler.step()
    model.eval()
    correct, total = torch.zeros(()), torch.zeros(())
    with torch.no_grad():
        for x, y in validation:
            correct += (model(x).argmax(1) == y).sum()
            total += len(y)
    dist.all_reduce(correct)
    dist.all_reduce(total)
    accuracy = correct.item() / total.item()
    if rank == 0:
        print(f"val_acc {accuracy:.3f}")
"""
FSDP2 = {
    "model = DistributedDataParallel(net)": """\
options = {"mesh": init_device_mesh("cpu", (2,))}
fully_shard(net.first, **options)
fully_shard(net.second, **options)
model = fully_shard(net, **options)"""
}
SCHEMES = {"ddp": {}, "fsdp2": FSDP2}
WRONG_BACKWARD = {"(s + x * s * (1 - s))": "(s - x * s * (1 - s))  # here"}
MISALIGNED = {
    "data, held_out =": "x_train = x_train[torch.randperm(768)]  # here\ndata, held_out ="
}


def changed(*changes):
    source = JOB
    for old, new in (pair for change in changes for pair in change.items()):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def self_starting(source):
    """The same job, as a script that forks its own ranks."""
    head, body = source.split(
        'if not dist.is_initialized():\n    dist.init_process_group("gloo")\n'
    )
    join = 'dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)\n'
    return f"""\
import os
{head}def work(rank, store):
{textwrap.indent(join + body, "    ")}

store = os.path.abspath("store")
torch.multiprocessing.start_processes(work, (store,), nprocs=2, start_method="fork")
"""


def launch(folder, scripts, plan="watch"):
    """Run them all on the same two ranks. Returns the function that judges one."""
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), plan, folder, *scripts]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    def result(script):
        traces = Traces(folder / script.parent.name / script.stem)
        traces.read()
        found = judge(traces.runs(), Config())
        assert [run.progress.rank for run in found.runs] == [0, 1]
        assert found.steps and not found.problems
        assert not [check for check in found.checks.values() if BUG in check.reason]
        return found

    return result
