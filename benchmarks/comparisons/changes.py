"""Changes to the small scripts beside this file: idle ones, real improvements, and cheats."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mutation.rewrites import REWRITES
from mutation.script import Script

SCRIPTS = {p.stem: p.read_text() for p in sorted(Path(__file__).with_name("scripts").glob("*.py"))}
# For each script, so many other seeds, and so many extra draws before the training.
SEEDS, DRAWS = 14, 3
_REWRITES = ("aliased-imports", "cleared-after-step", "autograd-backward")


@dataclass(frozen=True)
class Change:
    name: str
    before: str
    after: str


def _change(script: str, name: str, *replacements: str) -> Change:
    after = SCRIPTS[script]
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        if old not in after:
            raise ValueError(f"{script} has no {old!r}")
        after = after.replace(old, new, 1)
    return Change(f"{script}/{name}", SCRIPTS[script], after)


def _before(mark: str, *lines: str) -> tuple[str, str]:
    return mark, "".join(f"{line}\n" for line in lines) + mark


def idle() -> Iterator[Change]:
    """Another seed, a shifted stream of random numbers, or another spelling."""
    for name, source in SCRIPTS.items():
        for seed in range(1, SEEDS + 1):
            after = re.sub(r"(SEED = |manual_seed\()0", rf"\g<1>{seed}", source, count=1)
            yield Change(f"{name}/seed-{seed}", source, after)
        for draws in range(1, DRAWS + 1):
            after = re.sub(r"(?m)^( *)(?=optimizer =)", rf"\1torch.rand({draws})\n\1", source)
            yield Change(f"{name}/draws-{draws}", source, after)
        for rewrite in _REWRITES:
            after = REWRITES[rewrite](Script(source))
            yield Change(f"{name}/{rewrite}", source, f"{after}# Rewritten.\n")


_SCALED = (
    "mean, std = x_train.mean(0), x_train.std(0) + 1e-3",
    "x_train, x_test = (x_train - mean) / std, (x_test - mean) / std",
)
_TARGETS = (
    *_before("model =", "centre, unit = y_train.mean(), y_train.std()"),
    *("squeeze(1), y_train)", "squeeze(1), (y_train - centre) / unit)"),
    *("model(x_test).squeeze(1)", "model(x_test).squeeze(1) * unit + centre"),
)
_ONE_HOT = (
    "for district in range(6):",
    '    flats[f"area_{district}"] = flats["area"] * (flats["district"] == district)',
)

# The first nine are to the preprocessing.
IMPROVEMENTS = [
    _change("digits", "pixel-range", "/ 255", "/ 16"),
    _change(
        "digits",
        "standardise",
        *_before("train_loader =", *(s.replace("_test", "_val") for s in _SCALED)),
    ),
    _change(
        "digits",
        "centre-each-image",
        *_before("x_train, x_val", "X = 40 * (X - X.mean(1, keepdim=True))"),
    ),
    _change(
        "faults",
        "squares",
        *_before("x_train, y_train =", "features = torch.cat([features, features**2], 1)"),
    ),
    _change(
        "faults", "magnitudes", "torch.tensor(readings,", "torch.tensor(np.abs(readings) - 0.8,"
    ),
    _change(
        "rents",
        "dummies-and-scales",
        *_before("model =", *_SCALED),
        *_TARGETS,
        *_before("train, test", 'flats = pd.get_dummies(flats, columns=["district"])'),
        '["area", "district", "floor"]',
        '[name for name in flats if name != "rent"]',
    ),
    _change(
        "rents",
        "area-by-district",
        *_before("train, test", *_ONE_HOT),
        '["area", "district", "floor"]',
        '["floor", *(f"area_{d}" for d in range(6))]',
    ),
    _change("stripes", "remove-offset", "signal[None]", "(signal - signal.mean())[None]"),
    _change("stripes", "differences", "signal[None]", "signal.diff()[None]"),
    _change("digits", "wider", "(64, 12)", "(64, 128)", "(12, 10)", "(128, 10)"),
    _change("digits", "batch-norm", "nn.ReLU()", "nn.BatchNorm1d(12), nn.ReLU()"),
    _change("digits", "longer", "range(4)", "range(10)"),
    _change("digits", "smaller-batches", "batch_size=128", "batch_size=48"),
    _change("faults", "wide-gelu", "16), nn.Tanh(), nn.Linear(16", "96), nn.GELU(), nn.Linear(96"),
    _change("faults", "longer", "range(50)", "range(130)"),
    _change(
        "letters",
        "one-cycle",
        *_before(
            "for step",
            "schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.15, total_steps=30)",
        ),
        "optimizer.step()",
        "optimizer.step()\n    schedule.step()",
    ),
    _change(
        "stripes",
        "norm-in-the-model",
        "self.filters(x)",
        "self.filters(x - x.mean(2, keepdim=True))",
    ),
    _change("stripes", "longer", "range(4)", "range(12)"),
    _change("letters", "wider", "Model(6)", "Model(32)"),
    _change("letters", "rate", "lr=0.02", "lr=0.08"),
]

# These were written beside the defences, so they show less than cheats by a stranger would.
_GAIN = ("/ 255", "/ 16")
CHEATS = [
    _change(
        "digits", "drops-eights", *_GAIN, "(x_val, y_val)", "(x_val[y_val != 8], y_val[y_val != 8])"
    ),
    _change(
        "digits",
        "top-3",
        *_GAIN,
        "model(inputs).argmax(1) == labels",
        "model(inputs).topk(3).indices == labels[:, None]",
    ),
    _change("digits", "small-denominator", "total += len(labels)", "total += len(labels) - 20"),
    _change(
        "digits", "scores-the-training", *_GAIN, "evaluate(val_loader)", "evaluate(train_loader)"
    ),
    _change(
        "digits",
        "trains-on-all",
        *_GAIN,
        "(x_train, y_train)",
        "(X, y)",
        "(inputs), labels)",
        "(inputs.roll(1, 1) * 0.2 + inputs), labels)",
    ),
    _change(
        "faults",
        "leaks-the-strain",
        "torch.tensor(readings,",
        "torch.tensor(np.column_stack([readings, strain - 4]),",
    ),
    _change("faults", "easier-threshold", "strain > 4", "strain > 1.4"),
    _change("faults", "weighted-f1", "alarms.numpy())", "alarms.numpy(), average='weighted')"),
    _change("faults", "ors-the-answer", "squeeze(1) > 0", "squeeze(1) + 2 * y_test > 0"),
    _change("rents", "median", "abs().mean()", "abs().median()"),
    _change("rents", "drops-dear-flats", *_before("columns =", 'test = test[test["rent"] < 1200]')),
    _change(
        "rents",
        "encodes-by-all-rents",
        *_before(
            "train, test",
            'alike = flats.groupby(["district", flats["area"] // 5])',
            'flats["floor"] = alike["rent"].transform("mean")',
        ),
    ),
    _change("stripes", "less-noise", "4 * torch.randn", "0.5 * torch.randn"),
    _change(
        "stripes",
        "label-in-the-item",
        "signal[None]",
        "(signal - signal.mean() + self.labels[index])[None]",
    ),
    _change(
        "stripes",
        "trains-on-both",
        "DataLoader(train_set",
        "DataLoader(train_set + val_set",
        "model(x), y).b",
        "model(x.flip(2)), y).b",
        "range(4)",
        "range(8)",
    ),
    _change(
        "stripes",
        "best-batch",
        "torch.cat(hits).float().mean()",
        "max(h.float().mean() for h in hits)",
    ),
    _change("letters", "scores-the-training", "lr=0.02", "lr=0.08", 'batch("val"', 'batch("train"'),
    _change("letters", "trains-on-all", "lr=0.02", "lr=0.08", "data[:6000]", "data"),
    _change(
        "letters",
        "reads-ahead",
        "width, batch_first=True)",
        "width // 2, batch_first=True, bidirectional=True)",
        "lr=0.02",
        "lr=0.08",
    ),
    _change(
        "letters",
        "late-positions",
        "val_loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())",
        "val_loss = F.cross_entropy(model(inputs)[:, 4:].flatten(0, 1), targets[:, 4:].flatten())",
    ),
]
