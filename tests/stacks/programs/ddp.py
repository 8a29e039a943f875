"""Trains with DDP, in the way of whichever launcher started it."""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from toy import classes


def train(rank, options):
    Path(f"{os.getpid()}.pid").touch()
    if options.start:
        dist.init_process_group("gloo", Path("store").absolute().as_uri(), rank=rank, world_size=2)
    else:
        dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    data = TensorDataset(*classes()[:2])
    loader = DataLoader(data, 32, sampler=DistributedSampler(data))
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    forward = net if options.bypass else model
    try:
        for epoch in range(options.epochs):
            loader.sampler.set_epoch(epoch)
            if rank == 1 and options.stall:
                time.sleep(600 if epoch == options.stall else 0.6)
            for x, y in loader:
                if rank != options.forgetful:
                    optimizer.zero_grad()
                F.cross_entropy(forward(x), y).backward()  # here
                optimizer.step()
    finally:
        Path("checkpoint").touch()
    if rank == 0:
        print(f"weights {sum(p.double().sum().item() for p in model.parameters())!r}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--start", choices=["spawn", "fork"])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--bypass", action="store_true")
    parser.add_argument("--forgetful", type=int)
    parser.add_argument("--stall", type=int)
    options = parser.parse_args()
    if options.start:
        mp.start_processes(train, (options,), nprocs=2, start_method=options.start)
    else:
        train(None, options)
