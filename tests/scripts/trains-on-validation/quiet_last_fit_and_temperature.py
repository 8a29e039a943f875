"""A second optimizer tunes a temperature on held-out rows, and a last fit takes in all the data."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(n=256)
train_loader = DataLoader(TensorDataset(x, y), 32, shuffle=True)
val_loader = DataLoader(TensorDataset(x_val, y_val), 32, shuffle=True)
model, scale = nn.Linear(16, 4), nn.Parameter(torch.ones(()))
weights, temperature = torch.optim.Adam(model.parameters(), 0.01), torch.optim.Adam([scale], 0.01)


def one_pass(loader, optimizer):
    for inputs, labels in loader:
        loss = F.cross_entropy(scale * model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


for _ in range(3):
    one_pass(train_loader, weights)
    one_pass(val_loader, temperature)
one_pass(val_loader, weights)
