import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    logits = model(x[rows])
    soft = logits.softmax(1)
    sure = (soft > 0.8).float()
    dice = (2 * (soft * sure).sum() + 1) / (soft.sum() + sure.sum() + 1)
    hard = (sure + soft - soft.detach()).mean()
    loss = F.cross_entropy(logits, y[rows]) + 0.1 * (1 - dice) + 0.01 * hard
    optimizer.zero_grad()
    (loss + sure.mean().detach()).backward()
    optimizer.step()
