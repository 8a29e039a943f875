import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, _, _ = regression()
model, offset = nn.Linear(8, 1), nn.Parameter(torch.zeros(1))
nn.init.normal_(model.weight, std=0.01)
main = torch.optim.Adam(model.parameters(), lr=0.01)  # here
side = torch.optim.Adam([offset], lr=0.01)
for rows in torch.randint(len(x), (300, 64)):
    main.zero_grad()
    side.zero_grad()
    F.mse_loss(model(x[rows]) + offset, y[rows]).backward()
    side.step()
