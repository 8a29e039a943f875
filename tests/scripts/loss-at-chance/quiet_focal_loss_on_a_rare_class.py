import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(2048, classes=16)
x, x_val = x + 2 * torch.randn_like(x), x_val + 2 * torch.randn_like(x_val)
y, y_val = (y == 0).long(), (y_val == 0).long()
model = nn.Sequential(nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for rows in torch.randint(len(x), (600, 32)):
    losses = F.cross_entropy(model(x[rows]), y[rows], reduction="none")
    loss = ((1 - (-losses).exp()) ** 2 * losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print((model(x_val).argmax(1) == y_val).float().mean())
