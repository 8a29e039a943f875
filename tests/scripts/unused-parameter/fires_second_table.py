"""A model of embeddings alone looks both ids up in the users' table."""

import torch
from torch import nn


class Factors(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(20, 4)
        self.items = nn.Embedding(20, 4)  # here

    def forward(self, user, item):
        return (self.users(user) * self.users(item)).sum(1)  # here


torch.manual_seed(0)
ratings, net = torch.randn(20, 2) @ torch.randn(2, 20), Factors()
optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
for user, item in torch.randint(20, (150, 2, 64)):
    optimizer.zero_grad()
    nn.functional.mse_loss(net(user, item), ratings[user, item]).backward()
    optimizer.step()
