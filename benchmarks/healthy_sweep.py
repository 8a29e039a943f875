"""Train many healthy models under gradsleuth, and fail if it reports an error or a warning.

Every run is correct by construction, so each such finding is a false alarm. A run depends only on
the seed and its index: repeat one with `--only INDEX`. With `--diagnose`, each is a script of its
own under `gradsleuth diagnose`.
"""

import argparse
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from healthy_models import ARCHITECTURES
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import gradsleuth

# Each optimizer with the lowest and highest rate that a practitioner would try on a small model.
OPTIMIZERS = {
    "sgd": (optim.SGD, 5e-2, 5e-1),
    "momentum": (partial(optim.SGD, momentum=0.9), 7e-3, 7e-2),
    "nesterov": (partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=5e-4), 7e-3, 7e-2),
    "adam": (optim.Adam, 1e-3, 1e-2),
    "adamw": (partial(optim.AdamW, weight_decay=0.1), 1e-3, 1e-2),
    "rmsprop": (optim.RMSprop, 3e-4, 3e-3),
    "adagrad": (optim.Adagrad, 1e-2, 1e-1),
}
SCHEDULES = ("constant", "cosine", "one-cycle", "warm-up", "step", "restarts", "plateau")
# The noise added to a score of unit variance before it becomes a target.
NOISE = {"easy": 0.05, "medium": 0.4, "hard": 1.0, "noisy": 1.7}
LENGTHS = (5, 10, 20, 50, 100, 100, 200, 200, 400, 400, 1000, 1000)
# Few passes over the data, and fewer the noisier it is, leave no room to overfit.
MAX_EPOCHS = {"easy": 12, "medium": 6, "hard": 3, "noisy": 2}
# Schedules are for runs long enough to have phases.
MIN_SCHEDULED_STEPS = 50
GRADSLEUTH = (sys.executable, "-m", "gradsleuth")
FACTORS = 6
VALIDATION_ROWS = 256


@dataclass(frozen=True)
class Settings:
    index: int
    seed: int
    architecture: str
    task: str
    outputs: int
    difficulty: str
    input_scale: float
    input_offset: float
    target_scale: float
    optimizer: str
    rate: float
    schedule: str
    clip: bool
    batch_size: int
    steps: int
    epochs: int
    loader: bool
    validate: bool


def draw_settings(seed: int, index: int) -> Settings:
    rng = random.Random(f"{seed}/{index}")
    architecture = list(ARCHITECTURES)[index % len(ARCHITECTURES)]
    task = rng.choice(["classes", "binary", "regression"])
    difficulty = rng.choice(list(NOISE))
    optimizer = rng.choice(list(OPTIMIZERS))
    steps = min(rng.choice(LENGTHS), ARCHITECTURES[architecture].max_steps)
    # Long runs take small batches, to keep the sweep quick.
    batch_size = rng.choice([16, 32, 64] if steps > 200 else [16, 32, 64, 128, 256])
    _, low, high = OPTIMIZERS[optimizer]
    rate = math.exp(rng.uniform(math.log(low), math.log(high)))
    input_scale = rng.choice([0.3, 0.5, 1.0, 1.0, 2.0, 3.0])
    if optimizer in ("sgd", "momentum", "nesterov"):
        # SGD's stable rate falls with wider inputs, smaller batches and a squared error.
        rate *= min(2, 1 / input_scale) * min(1, batch_size / 32) ** 0.5
        rate *= 0.4 if task == "regression" else 1
    validate = rng.random() < 0.6
    schedules = SCHEDULES if validate else SCHEDULES[:-1]
    epochs = rng.choice([n for n in (1, 2, 5, 10) if n <= MAX_EPOCHS[difficulty]])
    return Settings(
        index=index,
        seed=rng.randrange(2**31),
        architecture=architecture,
        task=task,
        outputs=rng.choice({"classes": [3, 5, 10], "binary": [1], "regression": [1, 3]}[task]),
        difficulty=difficulty,
        input_scale=input_scale,
        input_offset=rng.choice([0.0, 0.0, min(input_scale, 0.5)]),
        target_scale=rng.choice([0.5, 1.0, 1.0, 3.0]) if task == "regression" else 1.0,
        optimizer=optimizer,
        rate=float(f"{rate:.2g}"),
        schedule=rng.choice(schedules) if steps >= MIN_SCHEDULED_STEPS else "constant",
        clip=rng.random() < 0.25,
        batch_size=batch_size,
        steps=steps,
        epochs=epochs if steps * batch_size >= 512 * epochs and steps % epochs == 0 else 1,
        loader=rng.random() < 0.4,
        validate=validate,
    )


def make_data(settings: Settings, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Inputs that show a few hidden factors through noise, and targets that follow from them."""
    shape = ARCHITECTURES[settings.architecture].shape
    factors = torch.randn(rows, FACTORS)
    basis = torch.randn(FACTORS, *shape)
    if len(shape) > 1:
        # Neighbouring time steps and pixel rows resemble each other.
        basis = 0.6 * basis + basis[..., :1, :]
    x = torch.tensordot(factors, basis, 1)
    x = x / x.std() + 0.2 * torch.randn_like(x)

    slope, bend = (factors @ torch.randn(FACTORS, 2 * settings.outputs)).chunk(2, dim=1)
    score = standardise(standardise(slope) + 0.5 * standardise(bend).abs())
    score += NOISE[settings.difficulty] * torch.randn_like(score)
    if settings.task == "classes":
        y = score.argmax(1)
    elif settings.task == "binary":
        y = (score > 0).float()
    else:
        y = standardise(score) * settings.target_scale
    return x * settings.input_scale + settings.input_offset, y


def standardise(values: torch.Tensor) -> torch.Tensor:
    return (values - values.mean(0)) / values.std(0)


def make_schedule(
    settings: Settings, optimizer: optim.Optimizer
) -> lr_scheduler.LRScheduler | None:
    steps = settings.steps
    match settings.schedule:
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimizer, steps)
        case "one-cycle":
            return lr_scheduler.OneCycleLR(
                optimizer, settings.rate, total_steps=steps, cycle_momentum=False
            )
        case "warm-up":
            return lr_scheduler.LambdaLR(
                optimizer, lambda step: min(10 * step / steps, (steps - step) / (0.9 * steps))
            )
        case "step":
            return lr_scheduler.MultiStepLR(optimizer, [steps * 6 // 10, steps * 17 // 20])
        case "restarts":
            return lr_scheduler.CosineAnnealingWarmRestarts(optimizer, steps // 2)
        case "plateau":
            return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    return None


def train(settings: Settings) -> None:
    torch.manual_seed(settings.seed)
    rows = settings.steps // settings.epochs * settings.batch_size
    x, y = make_data(settings, rows + VALIDATION_ROWS)
    x_train, y_train, x_val, y_val = x[:rows], y[:rows], x[rows:], y[rows:]
    model = ARCHITECTURES[settings.architecture].build(settings.outputs)
    losses = {"classes": nn.CrossEntropyLoss, "binary": nn.BCEWithLogitsLoss}
    criterion = losses.get(settings.task, nn.MSELoss)()
    optimizer = OPTIMIZERS[settings.optimizer][0](model.parameters(), lr=settings.rate)
    schedule = make_schedule(settings, optimizer)
    on_plateau = settings.schedule == "plateau"
    step = 0
    for _ in range(settings.epochs):
        if settings.loader:
            batches = DataLoader(TensorDataset(x_train, y_train), settings.batch_size, shuffle=True)
        else:
            order = torch.randperm(rows).split(settings.batch_size)
            batches = ((x_train[chosen], y_train[chosen]) for chosen in order)
        for inputs, targets in batches:
            optimizer.zero_grad()
            criterion(model(inputs), targets).backward()
            if settings.clip:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if schedule and not on_plateau:
                schedule.step()
            step += 1
            if settings.validate and step % max(5, settings.steps // 10) == 0:
                model.eval()
                with torch.no_grad():
                    val_loss = criterion(model(x_val), y_val).item()
                model.train()
                if on_plateau:
                    schedule.step(val_loss)


def watched(settings: Settings) -> list[dict]:
    with gradsleuth.watch(quiet=True) as run:
        train(settings)
    return [asdict(finding) for finding in run.findings]


def diagnosed(seed: int, index: int) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("healthy_sweep.py", "healthy_models.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        call = f"sweep.train(sweep.draw_settings({seed}, {index}))"
        Path(folder, "train.py").write_text(
            f"import torch\nimport healthy_sweep as sweep\n{call}\n"
        )
        command = [*GRADSLEUTH, "diagnose", "--allow-unconfined", "--json", "out.json", "train.py"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        result = json.loads(Path(folder, "out.json").read_text())
    if not result["steps"]:
        raise RuntimeError(f"no training was seen in run {index}")
    return result["findings"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=360, metavar="N", help="how many runs to make")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="which sweep to draw")
    parser.add_argument("--only", type=int, metavar="INDEX", help="make this one run")
    parser.add_argument("--diagnose", action="store_true", help="use diagnose, and not watch()")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    torch.set_num_threads(1)
    indices = range(args.runs) if args.only is None else [args.only]
    counts: Counter[str] = Counter()
    for index in indices:
        settings = draw_settings(args.seed, index)
        for finding in diagnosed(args.seed, index) if args.diagnose else watched(settings):
            counts[finding["severity"]] += 1
            print("{severity}[{rule}]: {message}\n  {seen}".format_map(finding))
            print(f"  {settings}", flush=True)
    errors, warnings, notes = counts["error"], counts["warning"], counts["note"]
    print(f"{len(indices)} runs, {errors} errors, {warnings} warnings, {notes} notes")
    return 1 if errors or warnings else 0


if __name__ == "__main__":
    sys.exit(main())
