"""The model is built and shape-checked on meta, then given real memory and initialised."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
with torch.device("meta"), torch.no_grad():
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    print("output shape", model(torch.empty(32, 16)).shape)
model.to_empty(device="cpu")
for layer in model[::2]:
    layer.reset_parameters()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for rows in torch.randint(len(x), (120, 32)):
    loss = F.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
