"""A second call of fit goes on with a per-batch schedule that the first has used up."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim.lr_scheduler import CosineAnnealingLR
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()


class Trainer:
    def __init__(self, net, steps):
        self.net, self.steps = net, steps
        self.optimizer = optim.AdamW(net.parameters(), lr=0.02)
        self.schedule = CosineAnnealingLR(self.optimizer, steps, eta_min=1e-4)  # here

    def fit(self):
        for _ in range(self.steps):
            rows = torch.randint(len(x), (32,))
            self.optimizer.zero_grad()
            (self.net(x[rows]) - y[rows]).square().mean().backward()
            self.optimizer.step()
            self.schedule.step()  # here


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
trainer = Trainer(model, steps=90)
trainer.fit()
trainer.fit()  # here
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
