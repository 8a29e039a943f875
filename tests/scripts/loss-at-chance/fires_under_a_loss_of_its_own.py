import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for rows in torch.randint(len(x), (300, 32)):
    losses = -F.cross_entropy(model(x[rows]), y[rows], reduction="none")  # here
    loss = ((1 - losses.exp()) ** 2 * losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print((model(x_val).argmax(1) == y_val).float().mean())
