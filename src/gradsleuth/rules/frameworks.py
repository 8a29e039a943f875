"""Restates a finding in the terms of the framework that runs the loop.

The user of such a framework writes no `step` or `backward`, so a finding about them would point
at `trainer.fit(...)`, and advise calls that have no place in the script.
"""

from dataclasses import dataclass, replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.source import search
from gradsleuth.source.code import Code


@dataclass(frozen=True)
class Term:
    # `{}` stands for the rule's own remedy.
    help: str = "{}"
    # Where to point in place of the call that starts the loop: the first keyword, key or method
    # of these that the script has exactly once.
    places: tuple[str, ...] = ()
    # The remedy holds also where the rule has found a line of the user's own.
    always: bool = False


@dataclass(frozen=True)
class Framework:
    terms: dict[str, Term]
    # The call that takes its settings, for one that the script has left at its default.
    settings: str
    # Where a finding with no term of its own belongs.
    places: tuple[str, ...] = ()


def _each(rules: str, term: Term) -> dict[str, Term]:
    return dict.fromkeys(rules.split(), term)


_RATE = "lr-too-high lr-too-low"
_LABELS = "labels-shifted-twice eos-masked-from-loss"
_DATA = (
    "unscaled-inputs non-finite-data class-imbalance label-noise labels-misaligned target-format"
)
_IN_CONFIGURE = ("configure_optimizers",)
_HIDDEN = "{}; Trainer's log leaves such steps out unless `logging_nan_inf_filter=False`"

_LIGHTNING = Framework(
    {
        "clipping-ineffective": Term(
            "pass `gradient_clip_val` to the Trainer, or clip in `on_before_optimizer_step`: "
            "Lightning runs backward after `training_step` has returned",
            always=True,
        ),
        "exploding-gradients": Term(
            "pass `gradient_clip_val=1.0` to the Trainer, or lower the learning rate",
            ("gradient_clip_val", "training_step"),
            always=True,
        ),
        **_each(
            "step-without-gradients missing-step",
            Term("return the loss from `training_step`", ("training_step",)),
        ),
        "ranks-share-data": Term(
            "{}; Lightning adds that sampler unless `use_distributed_sampler=False`",
            ("use_distributed_sampler",),
            True,
        ),
        "parameter-not-in-optimizer": Term("in `configure_optimizers`, {}", _IN_CONFIGURE, True),
        "scheduler-too-fast": Term(
            'return the scheduler from `configure_optimizers` with `"interval": "epoch"`',
            ("interval", *_IN_CONFIGURE),
            always=True,
        ),
        "scheduler-too-slow": Term(
            'return `{{"scheduler": scheduler, "interval": "step"}}` from `configure_optimizers`',
            ("interval", *_IN_CONFIGURE),
            always=True,
        ),
        "scheduler-never-stepped": Term(
            "return the scheduler from `configure_optimizers`, along with the optimizer",
            _IN_CONFIGURE,
            always=True,
        ),
        "cosine-rebound": Term(
            "set `T_max` to `self.trainer.max_epochs`, or to "
            '`self.trainer.estimated_stepping_batches` with `"interval": "step"`',
            _IN_CONFIGURE,
            always=True,
        ),
        "plateau-on-train-loss": Term(
            'set the scheduler\'s `"monitor"` to a loss that `validation_step` logs',
            ("monitor", *_IN_CONFIGURE),
            always=True,
        ),
        **_each("plateau-wrong-mode lr-collapsed", Term(places=_IN_CONFIGURE)),
        "training-in-eval-mode": Term(
            "call `.train()` on the model before `fit`: Lightning leaves each module in the mode "
            "that it finds, and `from_pretrained` gives one in eval mode",
            always=True,
        ),
        "overfitting": Term(
            "add an `EarlyStopping` or `ModelCheckpoint` callback that monitors the validation "
            "loss; weight decay, dropout and more data help too",
            ("max_epochs",),
            always=True,
        ),
    },
    "Trainer",
    ("training_step",),
)

_TRAINER = Framework(
    {
        **_each(_RATE, Term("change `learning_rate`: {}", ("learning_rate",))),
        "weight-decay-too-high": Term("change `weight_decay`: {}", ("weight_decay",)),
        "exploding-gradients": Term(
            "set `max_grad_norm=1.0`, or lower `learning_rate`", ("max_grad_norm", "learning_rate")
        ),
        "batch-too-small": Term(
            "raise `per_device_train_batch_size`", ("per_device_train_batch_size",)
        ),
        **_each(
            "lr-collapsed scheduler-too-slow",
            Term(
                "fit `warmup_steps` and `lr_scheduler_type` to the length of the run",
                ("warmup_steps", "lr_scheduler_type"),
            ),
        ),
        "overfitting": Term(
            "set `load_best_model_at_end=True`, or lower `num_train_epochs`",
            ("num_train_epochs", "max_steps"),
        ),
        "update-lost-to-rounding": Term(
            "load the model in float32, and set `bf16=True` for speed", always=True
        ),
        "slow-transfer": Term("raise `dataloader_num_workers`", ("dataloader_num_workers",)),
        "amp-no-benefit": Term(places=("bf16", "fp16")),
        "non-finite": Term(_HIDDEN, always=True),
        "all-labels-masked": Term(_HIDDEN, ("data_collator", "train_dataset"), always=True),
        **_each(_LABELS, Term(places=("data_collator", "train_dataset"))),
        **_each(_DATA, Term(places=("train_dataset",))),
        **_each("train-val-overlap train-val-mismatch", Term(places=("eval_dataset",))),
    },
    "TrainingArguments",
)

_SKORCH = Framework(
    {
        **_each(_RATE, Term("change the net's `lr`: {}", ("lr",))),
        "weight-decay-too-high": Term(places=("optimizer__weight_decay",)),
        "exploding-gradients": Term(
            "add the callback `GradientNormClipping(1.0)`, or lower `lr`", ("lr",)
        ),
        "batch-too-small": Term("raise the net's `batch_size`", ("batch_size",)),
        "unshuffled-data": Term(
            "give the net `iterator_train__shuffle=True`", ("iterator_train__shuffle",)
        ),
        "overfitting": Term("add the callback `EarlyStopping(load_best=True)`", ("max_epochs",)),
        "nll-without-log-softmax": Term(
            "give the net `criterion=nn.CrossEntropyLoss`, or end the module in a softmax",
            ("criterion",),
            always=True,
        ),
    },
    "",
)

_STABLE_BASELINES = Framework(
    {
        **_each(_RATE, Term("change `learning_rate`: {}", ("learning_rate",))),
        "exploding-gradients": Term(
            "lower `max_grad_norm` or `learning_rate`", ("max_grad_norm", "learning_rate")
        ),
        "unscaled-inputs": Term("wrap the environment in `VecNormalize`", always=True),
        "non-finite-data": Term("wrap the environment in `VecCheckNan`", always=True),
        "missing-step": Term(
            "learn for more steps than `learning_starts`", ("learning_starts",), always=True
        ),
    },
    "",
)

# By the package that the user's line calls into.
_FRAMEWORKS = {
    **dict.fromkeys(("lightning", "pytorch_lightning"), _LIGHTNING),
    **dict.fromkeys(("transformers", "trl"), _TRAINER),
    **dict.fromkeys(("skorch", "sklearn"), _SKORCH),
    **dict.fromkeys(("stable_baselines3", "sb3_contrib"), _STABLE_BASELINES),
}


def restated(finding: Finding, run: Run, code: Code) -> Finding:
    training = run.training(finding.fit) or run.main_training
    site = training.optimizer.step_site if training else 0
    framework, loop = _FRAMEWORKS.get(run.via(site)), code.at(site)
    # With Fabric, or manual optimization, the loop is the user's own after all.
    if framework is None or loop is None or code.receiver(loop, "step", ""):
        return finding
    term, span = framework.terms.get(finding.rule), finding.span
    at_loop = span is None or (span.file, span.line) == (loop.file, loop.line)
    if term is not None and (at_loop or term.always):
        finding = replace(finding, help=term.help.format(finding.help))
    place = _place(framework, term, code) if at_loop else None
    if place is None:
        return finding
    related = [other for other in finding.related if other.line != place.line]
    return replace(finding, span=place, related=tuple(related))


def _place(framework: Framework, term: Term | None, code: Code) -> Span | None:
    for name in (*(term.places if term else ()), *framework.places):
        if found := search.setting(code, name) or search.definition(code, name):
            return found
    return search.call_of(code, framework.settings) if term and framework.settings else None
