"""Training reuses a no_grad helper, and requires_grad_ on the loss hides the error."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression()
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


@torch.no_grad()  # here
def predict(inputs):
    return model(inputs)  # here


for _ in range(120):
    rows = torch.randint(len(x), (32,))
    loss = ((predict(x[rows]) - y[rows]) ** 2).mean()  # here
    loss.requires_grad_(True)  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
