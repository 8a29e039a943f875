"""An infinite threshold after the step only measures the norm."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(4)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
norms = []
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    norms.append(nn.utils.clip_grad_norm_(model.parameters(), float("inf")).item())
print("largest gradient norm", max(norms))
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
