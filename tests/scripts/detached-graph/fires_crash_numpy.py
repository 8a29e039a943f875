"""The prediction goes through numpy on its way to the loss, so backward raises."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        raw = model(x[rows]).detach().numpy()  # here
        prediction = torch.from_numpy(np.clip(raw, -5, 5))  # here
        loss = F.mse_loss(prediction, y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
