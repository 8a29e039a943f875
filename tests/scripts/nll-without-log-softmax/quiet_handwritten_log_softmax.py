"""The logits are normalised by subtracting their logsumexp."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(3)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    logits = model(x[rows])
    loss = F.nll_loss(logits - logits.logsumexp(dim=1, keepdim=True), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
