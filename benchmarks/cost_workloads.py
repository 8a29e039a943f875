"""The training scripts whose cost benchmarks/cost.py measures. All of them are correct.

Run: python benchmarks/cost_workloads.py MODEL STEPS [--stack STACK] [--peer PEER]
The last line printed is JSON: the loop's time, and the process's memory along the way.
With DEVICE=cuda in the environment it trains on a GPU, and the time is the clock's.
"""

import argparse
import contextlib
import json
import os
import resource
import socket
import time
from pathlib import Path

import psutil
import torch
from cost_models import MODELS, add_rms_norms
from torch import distributed, nn

# Memory is read this many times in a run.
READINGS = 10
MICRO_BATCHES = 2
DEVICE = os.environ.get("DEVICE", "cpu")


class Meter:
    """Times the loop and says when it ends. With `turn`, cost_processes.py decides when it runs."""

    def __init__(self, steps, turn):
        self.limit, self._turn = steps, turn
        self.steps, self.resident = 0, []

    def start(self):
        if self._turn:
            self._conductor = socket.socket(socket.AF_UNIX)
            self._conductor.connect("turns")
            self._wait()
        self._started = now()

    def goes_on(self, loss):
        """To be called after each step."""
        self.steps += 1
        if self._turn:
            more = self.steps % self._turn or self._wait()
        else:
            more = self.steps < self.limit
            if self.steps % max(self.limit // READINGS, 1) == 0:
                self.resident.append(psutil.Process().memory_info().rss)
        if not more:
            self.seconds, self.loss = now() - self._started, loss.item()
        return more

    def _wait(self):
        self._conductor.sendall(b".")
        return self._conductor.recv(1)


def now():
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, x, y, size):
        self.x, self.y, self.size = x, y, size

    def __iter__(self):
        while True:
            rows = torch.randint(len(self.x), (self.size,), device=DEVICE)
            yield self.x[rows], self.y[rows]


def plain(model, optimizer, batches, meter, criterion):
    meter.start()
    for x, y in batches:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
        if not meter.goes_on(loss):
            break


def accumulating(model, optimizer, batches, meter, criterion):
    meter.start()
    for x, y in batches:
        optimizer.zero_grad()
        for part, labels in zip(x.chunk(MICRO_BATCHES), y.chunk(MICRO_BATCHES), strict=True):
            loss = criterion(model(part), labels) / MICRO_BATCHES
            loss.backward()
        optimizer.step()
        if not meter.goes_on(loss):
            break


def scaled(model, optimizer, batches, meter, criterion):
    """Without autocast: a CPU's slow float16 would hide our share of the step."""
    scaler = torch.amp.GradScaler(DEVICE)
    meter.start()
    for x, y in batches:
        optimizer.zero_grad()
        loss = criterion(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if not meter.goes_on(loss):
            break


def under_lightning(model, optimizer, batches, meter, criterion):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def configure_optimizers(self):
            return optimizer

        def on_train_start(self):
            meter.start()

        def training_step(self, batch, index):
            return criterion(self.model(batch[0]), batch[1])

        def on_train_batch_end(self, outputs, batch, index):
            self.trainer.should_stop = not meter.goes_on(outputs["loss"])

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator=DEVICE, devices=1, max_epochs=1, **quiet)
    trainer.fit(Task(), torch.utils.data.DataLoader(batches, batch_size=None))


def under_trainer(model, optimizer, batches, meter, criterion):
    import transformers

    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x, labels):
            loss = criterion(self.model(x), labels)
            self.last_loss = loss.detach()
            return {"loss": loss}

    class Metered(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            meter.start()

        def on_step_end(self, arguments, state, control, **_):
            control.should_training_stop = not meter.goes_on(task.last_loss)

    arguments = transformers.TrainingArguments(
        "output",
        max_steps=10**9,
        # Each of the data set's items is a whole batch, as under the other stacks.
        per_device_train_batch_size=1,
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
    )
    transformers.Trainer(
        task := Task(),
        arguments,
        data_collator=lambda items: dict(zip(("x", "labels"), items[0], strict=True)),
        train_dataset=batches,
        optimizers=(optimizer, optimizer.schedule),
        callbacks=[Metered()],
    ).train()


LOOPS = {
    "plain": plain,
    "accumulation": accumulating,
    "scaler": scaled,
    "lightning": under_lightning,
    "trainer": under_trainer,
    "compile": plain,
    "ranks": plain,
    "rmsnorm": plain,
}


@contextlib.contextmanager
def wired(peer, model, optimizer, meter):
    """Attach a peer as its README says, with its defaults."""
    if peer == "torch-audit":
        from torch_audit import autopatch

        auditor = autopatch(model, optimizer=optimizer)
        yield
        auditor.finish()
    elif peer == "torchmortem":
        from torchmortem import Autopsy

        with Autopsy(model, optimizer=optimizer) as autopsy:
            goes_on = meter.goes_on
            meter.goes_on = lambda loss: (autopsy.step(loss=loss.item()), goes_on(loss))[1]
            yield
    else:
        yield


def train(rank, options):
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest" if DEVICE == "cpu" else "high")
    model, x, y, size = MODELS[options.model]()
    if options.stack == "rmsnorm":
        add_rms_norms(model)
    model, x, y = (part.to(DEVICE) for part in (model, x, y))
    if options.stack == "compile":
        model = torch.compile(model)
    if options.stack == "ranks":
        distributed.init_process_group(
            "gloo", Path("store").absolute().as_uri(), rank=rank, world_size=2
        )
        model = nn.parallel.DistributedDataParallel(model)
        torch.manual_seed(rank)
    # The tiny one is there to make a million steps affordable, and Adam would triple its step.
    kind = torch.optim.SGD if options.model == "tiny" else torch.optim.Adam
    optimizer, meter = kind(model.parameters(), lr=1e-3), Meter(options.steps, options.turn)
    if options.stack == "trainer":
        # Trainer wants a schedule, and none can be built on an optimizer patched by torch-audit.
        optimizer.schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1.0)
    with wired(options.peer, model, optimizer, meter):
        LOOPS[options.stack](model, optimizer, Batches(x, y, size), meter, nn.CrossEntropyLoss())
    # Linux counts it in KiB.
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if DEVICE != "cpu":
        peak = torch.cuda.max_memory_allocated()
    if rank == 0:
        said = {"loop": meter.seconds, "peak": peak, "resident": meter.resident, "loss": meter.loss}
        print(json.dumps(said))
    if options.stack == "ranks":
        distributed.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("steps", type=int, nargs="?")
    parser.add_argument("--turn", type=int, help="in place of STEPS: the steps in one turn")
    parser.add_argument("--stack", choices=LOOPS, default="plain")
    parser.add_argument("--peer")
    options = parser.parse_args()
    if options.stack == "ranks":
        torch.multiprocessing.start_processes(train, (options,), nprocs=2, start_method="fork")
    else:
        train(0, options)


if __name__ == "__main__":
    main()
