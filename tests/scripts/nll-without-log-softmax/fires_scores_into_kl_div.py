import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, taught = nn.Linear(16, 4), 0.8 * F.one_hot(y) + 0.05
optimizer, criterion = torch.optim.Adam(model.parameters(), 0.01), nn.KLDivLoss(reduction="sum")
for rows in torch.randint(len(x), (50, 32)):
    loss = criterion(model(x[rows]) / 2, taught[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
