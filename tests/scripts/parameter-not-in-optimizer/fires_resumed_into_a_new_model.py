import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))


torch.manual_seed(0)
x, y, _, _ = classes()
model = build()
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)  # here
for step, rows in enumerate(torch.randint(len(x), (600, 32))):
    if step == 400:
        saved = model.state_dict()
        model = build()
        model.load_state_dict(saved)
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
