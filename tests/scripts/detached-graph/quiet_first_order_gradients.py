"""Gradients that are meant as constants: an attack, a weight, a target and a first-order update."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
explainer = nn.Linear(16, 16)
optimizer = torch.optim.Adam([*model.parameters(), *explainer.parameters()], lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    batch, labels = x[rows].requires_grad_(), y[rows]
    losses = F.cross_entropy(model(batch), labels, reduction="none")
    (slope,) = torch.autograd.grad(losses.sum(), batch, retain_graph=True)
    attacked = F.cross_entropy(model(batch + 0.05 * slope.sign()), labels)
    weighted = (losses * slope.norm(dim=1).softmax(0)).sum()
    guess = explainer(x[rows])
    explained = (guess - slope).square().mean() + F.mse_loss(guess, slope)
    hidden = model[:2](x[rows])
    (pull,) = torch.autograd.grad(
        F.cross_entropy(model[2](hidden), labels), hidden, retain_graph=True
    )
    nudged = (hidden - (hidden.detach() - pull)).square().mean()
    (step,) = torch.autograd.grad(losses.mean(), model[2].weight, retain_graph=True)
    adapted = F.cross_entropy(hidden @ (model[2].weight - 0.1 * step).T, labels)
    optimizer.zero_grad()
    (attacked + weighted + explained + nudged + adapted).backward()
    optimizer.step()
