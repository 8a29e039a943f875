"""Milestones counted in epochs are all passed within the first epoch."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import MultiStepLR
from toy import regression

torch.manual_seed(1)
x, y, x_val, y_val = regression()
EPOCHS = 12


def train_epoch(net, optimizer, schedule):
    net.train()
    for rows in torch.randperm(len(x)).split(32):
        loss = (net(x[rows]) - y[rows]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()  # here


model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
schedule = MultiStepLR(optimizer, milestones=[EPOCHS // 2, EPOCHS * 3 // 4])  # here
for _ in range(EPOCHS):
    train_epoch(model, optimizer, schedule)
    model.eval()
    with torch.no_grad():
        print("validation loss", F.mse_loss(model(x_val), y_val).item())
