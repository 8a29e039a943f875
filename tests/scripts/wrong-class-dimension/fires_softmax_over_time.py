"""The softmax runs over time, and the flattening that follows hides it from the values."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 9))
optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
for tokens in torch.randint(9, (60, 16, 5)):
    log_probs = F.log_softmax(net(tokens), dim=1)  # here
    optimizer.zero_grad()
    F.nll_loss(log_probs.reshape(-1, 9), tokens.flatten()).backward()
    optimizer.step()
