"""The validation slice starts before the training slice ends, so half of it was trained on."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(400, 32)
y = (x[:, :4] + 0.3 * torch.randn(400, 4)).argmax(1)
x_train, y_train = x[:240], y[:240]
x_val, y_val = x[160:320], y[160:320]  # here
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
for _ in range(16):
    model.train()
    for rows in torch.randperm(240).split(30):
        optimizer.zero_grad()
        F.cross_entropy(model(x_train[rows]), y_train[rows]).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = F.cross_entropy(model(x_val), y_val).item()  # here
print(f"validation loss {val_loss:.3f}")
