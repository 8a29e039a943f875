"""An evaluation run shares its set-up, and so an optimizer, with training."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()


def build():
    model = nn.Linear(8, 1)
    return model, optim.Adam(model.parameters(), lr=0.01)


solution = torch.linalg.lstsq(x, y).solution
model, optimizer = build()
model.load_state_dict({"weight": solution.T, "bias": y.mean(0)})
model.eval()
total = 0.0
with torch.no_grad():
    for inputs, targets in zip(x_val.split(4), y_val.split(4), strict=True):
        total += F.mse_loss(model(inputs), targets, reduction="sum").item()
print("validation loss", total / len(x_val))
