"""The advice that rules give under a framework can be followed: its code is run on the real one."""

import inspect
import re

import pytest
import torch
from torch import nn

from gradsleuth.rules.advice import LIGHTNING, SKORCH, STABLE_BASELINES, TRAINER
from gradsleuth.rules.catalogue import catalogue

pytestmark = pytest.mark.slow
SETTING = re.compile(r"\w+=.+")


def advice_for(framework):
    every = (advice for rule in catalogue().values() for advice in rule.advice)
    found = [advice for advice in every if advice.framework is framework]
    assert found
    return found


def quoted(advice, pattern):
    return [code for code in re.findall(r"`(.+?)`", advice.help) if re.fullmatch(pattern, code)]


def settings(advice, **names):
    return eval(f"dict({', '.join(quoted(advice, SETTING))})", names)


def parameters(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


def test_trainer(tmp_path):
    hf = pytest.importorskip("transformers")
    known = parameters(hf.TrainingArguments, hf.Trainer)
    for advice in advice_for(TRAINER):
        assert {*quoted(advice, r"\w+"), *advice.at} <= known
        for own in ({}, {"eval_strategy": "steps", "eval_steps": 7}, {"save_strategy": "no"}):
            hf.TrainingArguments(tmp_path, use_cpu=True, **own | settings(advice))


def test_lightning(tmp_path):
    lightning = pytest.importorskip("lightning")

    def fit(ending="return optimizer", fused=False, **options):
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(2, 1)

            def training_step(self, batch):
                return self.layer(batch).float().square().mean()

            def configure_optimizers(self):
                optimizer = torch.optim.Adam(self.parameters(), fused=fused)
                self.scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
                names = {"optimizer": optimizer, "scheduler": self.scheduler}
                return eval(ending.removeprefix("return "), names)

        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, default_root_dir=tmp_path, **quiet, **options
        )
        trainer.fit(module := Module(), torch.utils.data.DataLoader(torch.ones(3, 2)))
        return module.scheduler.last_epoch

    def half():
        scaler = torch.amp.GradScaler("cpu")
        return lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)

    endings = 0
    for advice in advice_for(LIGHTNING):
        for ending in quoted(advice, "return .+"):
            endings += 1
            assert fit(ending) == (6 if '"step"' in ending else 2)
        options = settings(advice)
        options.pop("fused", None)
        fit(**options)
        assert ("gradient_clip_val" in advice.help) == ("fused=True" in advice.help)
    assert endings == 3
    fit(gradient_clip_val=1.0, plugins=half())
    with pytest.raises(RuntimeError, match="fused"):
        fit(fused=True, gradient_clip_val=1.0, plugins=half())


def test_skorch():
    skorch = pytest.importorskip("skorch")
    x, y = torch.randn(40, 2), torch.arange(40) % 2
    for advice in advice_for(SKORCH):
        callbacks = [eval(code, vars(skorch.callbacks)) for code in quoted(advice, r"\w+\(.*\)")]
        net = skorch.NeuralNetClassifier(
            nn.Sequential(nn.Linear(2, 2), nn.Softmax(1)),
            max_epochs=2,
            callbacks=callbacks,
            verbose=0,
            **settings(advice, nn=nn),
        )
        assert set(quoted(advice, r"\w+")) <= net.fit(x.numpy(), y.numpy()).get_params().keys()


def test_stable_baselines():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common import env_util, vec_env

    for advice in advice_for(STABLE_BASELINES):
        for code in quoted(advice, r"\w+\(env\)"):
            env = env_util.make_vec_env("CartPole-v1")
            eval(code, {**vars(vec_env), "env": env}).reset()
        for name in quoted(advice, r"\w+"):
            assert name in parameters(sb3.DQN)
    takers = [n for n in ("A2C", "DQN", "PPO", "SAC", "TD3", "DDPG") if hasattr(sb3, n)]
    takers = [n for n in takers if "max_grad_norm" in parameters(getattr(sb3, n))]
    [clipping] = [a.help for a in advice_for(STABLE_BASELINES) if "max_grad_norm" in a.help]
    assert re.findall(r"\b[A-Z0-9]{3,}\b", clipping) == takers
