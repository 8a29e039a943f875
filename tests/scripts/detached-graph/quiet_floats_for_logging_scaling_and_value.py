import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
total = torch.zeros(())
for rows in torch.randint(len(x), (80, 32)):
    logits = model(x[rows])
    soft, size = F.cross_entropy(logits, y[rows]), logits.square().mean()
    hard = F.multi_margin_loss(logits, y[rows])
    total += size.item()
    loss = torch.tensor(0.0, requires_grad=True) + soft + hard.item() - soft.item()
    optimizer.zero_grad()
    (loss + 0.01 * size / size.item()).backward()
    optimizer.step()
