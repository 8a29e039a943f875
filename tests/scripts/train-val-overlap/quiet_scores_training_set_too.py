"""Each epoch scores the training set and, straight after it, a separate validation set."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes


@torch.no_grad()
def score(inputs, labels):
    model.eval()
    batches = DataLoader(TensorDataset(inputs, labels), batch_size=128)
    return sum(F.cross_entropy(model(a), b).item() for a, b in batches) / len(batches)


torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(8):
    model.train()
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    print(f"training loss {score(x, y):.3f}, validation loss {score(x_val, y_val):.3f}")
