import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)  # here
for rows in torch.randint(len(x), (80, 32)):
    optimizer.zero_grad()
    shift = torch.zeros(32, 16, requires_grad=True)
    for _ in range(8):
        F.cross_entropy(model(x[rows] + shift), y[rows]).backward()
        shift = (shift + 0.01 * shift.grad.sign()).detach().requires_grad_()
    F.cross_entropy(model(x[rows] + shift.detach()), y[rows]).backward()
    optimizer.step()
