"""A script that never clears its gradients, and waits in mid-training for a fault to strike.

victim.py GATE [on-term | hard-exit | rank-dies]: it writes GATE/waiting-PID, and goes on once
GATE/go exists. It is deterministic, and prints its weights at the end.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch

gate, mode = Path(sys.argv[1]), "".join(sys.argv[2:])
signals = []
if mode == "on-term":
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
if mode == "rank-dies":
    torch.distributed.init_process_group("gloo")

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
if mode == "rank-dies":
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for step in range(60):
    if step == 30:
        (gate / f"waiting-{os.getpid()}").touch()
        while not (gate / "go").exists() and not signals:
            time.sleep(0.02)
        if mode == "hard-exit":
            os._exit(9)
        if mode == "rank-dies" and torch.distributed.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if signals:
            # Time for a second signal to arrive, were there one.
            time.sleep(1)
            print("checkpoint after", len(signals), "signal")
            sys.exit(3)
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
    torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
    if step == 29:
        # Longer than the probe goes without writing, so that this step is written at once.
        time.sleep(1)
    optimizer.step()
print([param.tolist() for param in model.parameters()])
