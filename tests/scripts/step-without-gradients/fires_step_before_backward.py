"""The step comes before backward, so it only ever sees cleared gradients."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()


class Trainer:
    def __init__(self, net):
        self.net = net
        self.opt = optim.SGD(net.parameters(), lr=0.05)

    def update(self, inputs, targets):
        self.opt.zero_grad()
        loss = ((self.net(inputs) - targets) ** 2).mean()
        self.opt.step()  # here
        loss.backward()  # here


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
trainer = Trainer(model)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    trainer.update(x[rows], y[rows])
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
