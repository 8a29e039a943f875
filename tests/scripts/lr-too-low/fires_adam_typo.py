"""A rate of 3e-7, typed for 3e-3, leaves a fresh regressor where it started."""

import torch
from torch import nn

CONFIG = {"lr": 3e-7, "steps": 300}  # here


class Trainer:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(6, 24), nn.GELU(), nn.Linear(24, 1))
        self.opt = torch.optim.AdamW(self.net.parameters(), lr=CONFIG["lr"])  # here

    def step(self, x, y):
        loss = torch.mean((self.net(x).view(-1) - y) ** 2)
        loss.backward()
        self.opt.step()  # here
        self.opt.zero_grad()
        return loss.item()


torch.manual_seed(1)
trainer = Trainer()
losses = [trainer.step(x, x[:, 0] + x[:, 1].abs()) for x in torch.randn(CONFIG["steps"], 64, 6)]
print(f"loss {losses[-1]:.3f}")
