import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, share = nn.Linear(16, 4), nn.Parameter(torch.ones(1))
optimizer, balancer = torch.optim.Adam(model.parameters(), 0.01), torch.optim.SGD([share], 0.01)
for rows in torch.randint(len(x), (80, 32)):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x[rows]), y[rows])
    (share * loss).backward()
    (share.grad,) = torch.autograd.grad((share * loss.detach() - 1).square(), share)
    optimizer.step()
    balancer.step()
