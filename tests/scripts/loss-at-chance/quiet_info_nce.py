"""InfoNCE puts the positive first, so the label is always 0 and a constant would score nothing."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
for x in torch.randn(160, 16, 16):
    query, key = (F.normalize(net(x + 0.3 * torch.randn_like(x))) for _ in range(2))
    negatives = F.normalize(torch.randn(200, 8))
    logits = torch.cat([(query * key).sum(1, keepdim=True), query @ negatives.T], 1) / 0.2
    loss = F.cross_entropy(logits, torch.zeros(16, dtype=torch.long))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
