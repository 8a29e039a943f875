"""Adam's steps of 1e-3 are below the spacing of bfloat16 near 1, so most embeddings never move."""

import torch
from torch import nn


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(16, 8, dtype=torch.bfloat16)  # here

    def forward(self, items):
        return self.table(items).float()


torch.manual_seed(1)
net = Ratings()
wanted = net.table.weight.detach().float() * 1.3
opt = torch.optim.Adam(net.parameters(), lr=1e-3)  # here
for items in torch.randint(16, (400, 64)):
    loss = (net(items) - wanted[items]).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()  # here
print(f"loss {loss.item():.4f}")
