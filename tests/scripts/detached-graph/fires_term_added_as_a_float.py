import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (50, 32)):
    logits = model(x[rows])
    agreement = F.mse_loss(model(x[rows] + 0.1 * torch.randn(32, 16)), logits)
    loss = F.cross_entropy(logits, y[rows]) + agreement.item()  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
