"""SWALR is built at the start and first stepped in the last epochs."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import SWALR, AveragedModel
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
averaged = AveragedModel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scheduler = SWALR(optimizer, swa_lr=0.01, anneal_epochs=2)
for epoch in range(14):
    for rows in torch.randperm(len(x)).split(32):
        loss = F.mse_loss(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch >= 11:
        averaged.update_parameters(model)
        scheduler.step()
averaged.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(averaged(x_val), y_val).item())
