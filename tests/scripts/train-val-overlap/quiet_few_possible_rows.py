"""Nine yes-or-no answers allow only 512 rows, so independent samples share many by chance."""

import torch
import torch.nn.functional as F
from torch import nn


def survey(count):
    answers = torch.randint(2, (count, 9)).float()
    return answers, (answers[:, :5].sum(1) + 0.3 * torch.randn(count) > 2.5).long()


torch.manual_seed(0)
(x, y), (x_val, y_val) = survey(384), survey(200)
model = nn.Sequential(nn.Linear(9, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(15):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"validation loss {F.cross_entropy(model(x_val), y_val):.3f}")
