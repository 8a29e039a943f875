"""What the value trace adds to an execution: CPU time and peak memory, traced over untraced.

python benchmarks/value_trace.py
"""

import contextlib
import statistics
import tempfile
from pathlib import Path

from gradsleuth.judge.config import Config
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.executor import Executor
from gradsleuth.sandbox.confine import why_unconfined

SCRIPT = """\
import resource, time
import numpy as np, pandas as pd, torch
began = time.process_time()
{work}
frame = pd.DataFrame(np.random.default_rng(0).normal(size=({rows}, 16))).add_prefix("c")
frame["label"] = (frame.c0 + frame.c1 > 0).astype(int)
scaled = (frame - frame.mean()) / frame.std()
x = torch.tensor(scaled.drop(columns="label").to_numpy("float32"))
y, cut = torch.tensor(frame.label.to_numpy()), {rows} * 9 // 10
model = torch.nn.Linear(16, 2)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for rows in torch.randperm(cut).chunk(200):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
with torch.no_grad():
    print((model(x[cut:]).argmax(1) == y[cut:]).float().mean().item())
print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
LOOP = """\
def odd_squares(count):
    total = 0
    for i in range(count):
        if i % 2:
            total += i * i
    return total
odd_squares(1_000_000)
"""
WORKLOADS = {"a million rows": ("", 1_000_000), "a million iterations": (LOOP, 4000)}
ROUNDS = 3


def main() -> None:
    for name, (work, rows) in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("train.py").write_text(SCRIPT.format(work=work, rows=rows))
            options = {"steps": 20_000, "budget": 900, "confined": why_unconfined() is None}
            with Executor(["train.py"], Config(), **options) as executor:
                pairs = [
                    [
                        executor.execute(
                            Change(arguments=(str(turn),)), traced=traced
                        ).stdout.split()
                        for traced in (False, True)
                    ]
                    for turn in range(ROUNDS)
                ]
        assert all(plain[0] == traced[0] for plain, traced in pairs), "the result changed"
        time, memory = (
            statistics.median(float(traced[i]) / float(plain[i]) for plain, traced in pairs)
            for i in (1, 2)
        )
        print(f"{name}: {time:.2f} times the time, {memory:.2f} times the memory")


if __name__ == "__main__":
    main()
