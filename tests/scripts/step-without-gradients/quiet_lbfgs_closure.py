"""LBFGS computes its gradients inside the step, through a closure."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = optim.LBFGS(
    model.parameters(), max_iter=5, history_size=5, line_search_fn="strong_wolfe"
)


def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    return loss


for _ in range(20):
    optimizer.step(closure)
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
