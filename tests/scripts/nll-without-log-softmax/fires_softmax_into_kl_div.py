import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, taught = nn.Linear(16, 4), 0.8 * F.one_hot(y) + 0.05
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (50, 32)):
    loss = F.kl_div(F.softmax(model(x[rows]), dim=1), taught[rows], reduction="batchmean")  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
