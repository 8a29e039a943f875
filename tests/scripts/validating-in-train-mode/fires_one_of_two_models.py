"""Only the encoder is put in eval mode; the head keeps dropping units."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU())
head = nn.Sequential(nn.Dropout(0.5), nn.Linear(32, 4))
optimizer = optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(head(encoder(x[rows])), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
encoder.eval()  # here
with torch.no_grad():
    logits = head(encoder(x_val))  # here
print("accuracy", (logits.argmax(1) == y_val).float().mean().item())
