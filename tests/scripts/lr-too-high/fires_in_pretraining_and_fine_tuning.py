import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()


def fit(model, steps, rate):
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)  # here
    for rows in torch.randint(len(x), (steps, 32)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


first, second = (
    nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    for _ in range(2)
)
RATE = 4.0
fit(first, 200, RATE)
second.load_state_dict(first.state_dict())
fit(second, 100, RATE / 2)
