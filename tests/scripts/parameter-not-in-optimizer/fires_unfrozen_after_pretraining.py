import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
body = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
decoder = nn.Linear(32, 16)
pretrainer = torch.optim.Adam([*body.parameters(), *decoder.parameters()], lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    pretrainer.zero_grad()
    F.mse_loss(decoder(body(x[rows])), x[rows]).backward()
    pretrainer.step()

body.requires_grad_(False)
model = nn.Sequential(body, nn.Linear(32, 4))
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.01)  # here
for step, rows in enumerate(torch.randint(len(x), (300, 32))):
    if step == 200:
        body.requires_grad_(True)
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
