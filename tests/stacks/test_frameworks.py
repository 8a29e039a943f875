"""Real frameworks: correct programs stay quiet and unchanged, and planted mistakes are found."""

import pytest
from planting import last_output, planted, source_line, watched
from selection import slow_except

LIGHTNING, TRAINER = "lightning_module.py", "trainer_lm.py"
ACCELERATE, SKORCH, SB3 = "accelerate_loop.py", "skorch_net.py", "sb3_agent.py"

FIT = "trainer.fit(model, train, validation)"
ADAMW = "torch.optim.AdamW(self.parameters(), lr=self.lr)"
COSINE = "CosineAnnealingLR(optimizer, T_max=6)"
PLATEAU = {COSINE: "ReduceLROnPlateau(optimizer, patience=0)"}
ACCUMULATE = "accumulate_grad_batches=2,"
MANUAL = {
    ACCUMULATE: "",
    "self.lr = lr": "self.lr, self.automatic_optimization = lr, False",
    '[optimizer], [{"scheduler": scheduler, "interval": "epoch"}]': "optimizer",
    f"scheduler = torch.optim.lr_scheduler.{COSINE}": "",
}
BY_HAND = "self.manual_backward(loss); self.optimizers().step()"
LLAMA = "model = hf.LlamaForCausalLM(config)"
LORA = f"""{LLAMA}
import peft
lora = peft.LoraConfig("CAUSAL_LM", target_modules="all-linear", modules_to_save=["lm_head"])
model = peft.get_peft_model(model, lora)"""
FINDER = "L.pytorch.tuner.Tuner(trainer).lr_find(model, train, max_lr=10)\nmodel.lr = 0.01"
FOLDS = "from sklearn.model_selection import cross_val_score\ncross_val_score(net, x, y, cv=3)"
LOG = "model.model.norm.register_forward_hook(lambda module, x, y: (y + 3.2).log())"
CLIP = {"return loss": "nn.utils.clip_grad_norm_(self.parameters(), 1)\n        return loss"}
WARM_UP = "warmup_steps=8,"

CORRECT = {
    "lightning": (LIGHTNING, {}),
    "lightning-uneven-groups": (LIGHTNING, {ACCUMULATE: "accumulate_grad_batches=3,"}),
    "lightning-clipping-bf16": (
        LIGHTNING,
        {ACCUMULATE: "gradient_clip_val=0.5, precision='bf16-mixed',"},
    ),
    "lightning-rate-finder": (
        LIGHTNING,
        {FIT: f"{FINDER}\n{FIT}"},
    ),
    "lightning-lbfgs": (
        LIGHTNING,
        {
            ADAMW: "torch.optim.LBFGS(self.parameters(), max_iter=4)",
            ACCUMULATE: "",
            ", 16, shuffle": ", 512, shuffle",
            ", nn.Dropout(0.1)": "",
        },
    ),
    "lightning-plateau": (LIGHTNING, {**PLATEAU, '"interval": "epoch"': '"monitor": "val_loss"'}),
    "lightning-manual": (
        LIGHTNING,
        {**MANUAL, "return loss": f"self.optimizers().zero_grad(); {BY_HAND}"},
    ),
    "lightning-swa": (
        LIGHTNING,
        {ACCUMULATE: "callbacks=[L.pytorch.callbacks.StochasticWeightAveraging(0.005, 3)],"},
    ),
    "lightning-overfit-batches": (LIGHTNING, {ACCUMULATE: "overfit_batches=4,"}),
    "lightning-validate-fit-validate": (
        LIGHTNING,
        {FIT: f"trainer.validate(model, validation)\n{FIT}\ntrainer.validate(model, validation)"},
    ),
    "trainer": (TRAINER, {}),
    "trainer-checkpointing": (TRAINER, {WARM_UP: "gradient_checkpointing=True,"}),
    "trainer-smoothing-cosine": (
        TRAINER,
        {WARM_UP: "label_smoothing_factor=0.1, lr_scheduler_type='cosine',"},
    ),
    "trainer-adafactor": (TRAINER, {WARM_UP: "optim='adafactor',"}),
    "trainer-lora": (TRAINER, {LLAMA: LORA}),
    "trainer-best-model": (
        TRAINER,
        {'save_strategy="no",': "save_steps=40, load_best_model_at_end=True,"},
    ),
    "accelerate": (ACCELERATE, {}),
    "skorch": (SKORCH, {}),
    "skorch-cross-validation": (
        SKORCH,
        {"net.fit(x, y)": f"{FOLDS}\nnet.fit(x, y)"},
    ),
    "sb3-ppo": (SB3, {}),
    "sb3-dqn": (SB3, {"import PPO": "import DQN", "PPO(": "DQN(", "n_steps=128, n_epochs=4, ": ""}),
    "sb3-sac": (
        SB3,
        {
            "import PPO": "import SAC",
            'PPO("MlpPolicy", "CartPole-v1"': 'SAC("MlpPolicy", "Pendulum-v1"',
            "n_steps=128, n_epochs=4": "batch_size=32, policy_kwargs={'net_arch': [32, 32]}",
            "1024": "220",
        },
    ),
}

# The program, the change, the rule, some text of the line at fault, and some text of the remedy.
MISTAKES = {
    "lightning-softmax": (
        LIGHTNING,
        {"self.head(self.body(x))": "self.head(self.body(x)).softmax(1)"},
        ("double-softmax", ".softmax(1)", ""),
    ),
    "lightning-clip-in-step": (
        LIGHTNING,
        {
            **CLIP,
            ACCUMULATE: "",
        },
        ("clipping-ineffective", "clip_grad_norm_", "gradient_clip_val"),
    ),
    "lightning-clip-in-step-accumulating": (
        LIGHTNING,
        {**CLIP},
        ("clipping-ineffective", "clip_grad_norm_", "gradient_clip_val"),
    ),
    "lightning-interval-step": (
        LIGHTNING,
        {'"interval": "epoch"': '"interval": "step"'},
        ("scheduler-too-fast", '"interval": "step"', '"interval": "epoch"'),
    ),
    "lightning-interval-epoch": (
        LIGHTNING,
        {COSINE: "OneCycleLR(optimizer, 0.01, total_steps=96)"},
        ("scheduler-too-slow", "OneCycleLR", '"interval": "step"'),
    ),
    "lightning-scheduler-not-returned": (
        LIGHTNING,
        {
            '[optimizer], [{"scheduler": scheduler, "interval": "epoch"}]': "optimizer",
            "scheduler =": "self.scheduler =",
        },
        ("scheduler-never-stepped", "CosineAnnealingLR", "configure_optimizers"),
    ),
    "lightning-monitors-training": (
        LIGHTNING,
        {**PLATEAU, '"interval": "epoch"': '"monitor": "train_loss"'},
        ("plateau-on-train-loss", '"monitor"', '"monitor"'),
    ),
    "lightning-no-loss-returned": (
        LIGHTNING,
        {"        return loss\n": ""},
        ("step-without-gradients", "def training_step", "training_step"),
    ),
    "lightning-head-left-out": (
        LIGHTNING,
        {"AdamW(self.parameters()": "AdamW(self.head.parameters()"},
        ("parameter-not-in-optimizer", "AdamW(self.head", "configure_optimizers"),
    ),
    "lightning-left-in-eval-mode": (
        LIGHTNING,
        {"model = Classifier()": "model = Classifier().eval()"},
        ("training-in-eval-mode", "loss = F.cross_entropy", "`fit`"),
    ),
    "lightning-manual-never-cleared": (
        LIGHTNING,
        {**MANUAL, "return loss": BY_HAND},
        ("missing-zero-grad", "manual_backward", "zero_grad"),
    ),
    "lightning-rate": (
        LIGHTNING,
        {"lr=0.01": "lr=10.0"},
        ("lr-too-high", "lr=self.lr", ""),
    ),
    "trainer-rate": (
        TRAINER,
        {"learning_rate=1e-2": "learning_rate=5.0"},
        ("lr-too-high", "learning_rate=5.0", "learning_rate"),
    ),
    "trainer-rate-too-low": (
        TRAINER,
        {"learning_rate=1e-2": "learning_rate=1e-8"},
        ("lr-too-low", "learning_rate=1e-8", "learning_rate"),
    ),
    "trainer-shifted": (
        TRAINER,
        {'ids, "labels": ids}': 'ids[:-1], "labels": ids[1:]}'},
        ("labels-shifted-twice", "ids[1:]", "unshifted"),
    ),
    "trainer-end-masked": (
        TRAINER,
        {'"labels": labels}': '"labels": labels.masked_fill(ids == END, -100)}'},
        ("eos-masked-from-loss", "ids == END", "attention_mask"),
    ),
    "trainer-all-masked": (
        TRAINER,
        {
            '"labels": labels}': '"labels": labels.masked_fill(ids[0, 0] < 12, -100)}',
            "steps=2": "steps=1",
        },
        ("all-labels-masked", "data_collator", "logging_nan_inf_filter"),
    ),
    "trainer-hidden-nan": (
        TRAINER,
        {LLAMA: f"{LLAMA}\n{LOG}"},
        ("non-finite", ".log()", "logging_nan_inf_filter"),
    ),
    "trainer-optimizer-before-lora": (
        TRAINER,
        {
            LLAMA: LORA.replace(
                "import peft", "import peft\nadam = torch.optim.AdamW(model.parameters(), 0.01)"
            ),
            "data_collator=collate,": "data_collator=collate, optimizers=(adam, None),",
        },
        ("parameter-not-in-optimizer", "adam = ", ""),
    ),
    "accelerate-never-cleared": (
        ACCELERATE,
        {"optimizer.zero_grad()": "pass"},
        ("missing-zero-grad", "accelerator.backward", "zero_grad"),
    ),
    "skorch-softmax": (
        SKORCH,
        {"nn.Linear(32, 4))": "nn.Linear(32, 4), nn.Softmax(-1))"},
        ("double-softmax", "nn.Softmax", ""),
    ),
    "skorch-rate": (SKORCH, {"lr=0.01": "lr=10.0"}, ("lr-too-high", "lr=10.0", "`lr`")),
    "skorch-sorted": (
        SKORCH,
        {
            "net.fit(x, y)": "net.fit(x[y.argsort()], y[y.argsort()])",
            "shuffle=True": "shuffle=False",
        },
        ("unshuffled-data", "iterator_train__shuffle", "iterator_train__shuffle=True"),
    ),
}


@pytest.mark.parametrize("name", slow_except(["lightning", "trainer", "skorch"], CORRECT))
def test_a_correct_program_is_quiet_and_unchanged(name, tmp_path):
    script = planted(tmp_path, *CORRECT[name])
    result, weights = watched(script)
    assert result.steps
    assert [(f.rule, f.message, f.seen) for f in result.findings if f.severity != "note"] == []
    assert {finding.rule for finding in result.findings} <= {"amp-no-benefit"}
    assert weights == last_output(script)


@pytest.mark.parametrize(
    "name", slow_except(["lightning-interval-step", "trainer-shifted", "skorch-rate"], MISTAKES)
)
def test_a_mistake_is_found_on_the_users_line(name, tmp_path):
    program, changes, (rule, line, remedy) = MISTAKES[name]
    script = planted(tmp_path, program, changes)
    findings = watched(script)[0].findings
    assert [finding.rule for finding in findings] == [rule]
    assert line in source_line(script, findings[0].line)
    assert remedy in findings[0].help
