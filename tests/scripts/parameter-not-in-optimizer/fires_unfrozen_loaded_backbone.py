import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
model[0].load_state_dict({"weight": torch.randn(32, 16) / 4, "bias": torch.zeros(32)})
model[0].requires_grad_(False)
optimizer = torch.optim.Adam(filter(lambda p: p.requires_grad, model.parameters()), 0.01)  # here
for epoch in range(10):
    if epoch == 5:
        for param in model.parameters():
            param.requires_grad = True
    model.train()
    for rows in torch.randperm(len(x)).split(16):
        model.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
