"""The nodes of a sampled subgraph pass messages to each other."""

import torch
import torch.nn.functional as F
import toy
from torch import nn

torch.manual_seed(0)


class GraphNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 12), nn.Linear(12, 4)

    def forward(self, x, adjacency):
        return self.last(adjacency @ self.first(x).relu())


x, y, _, _ = toy.classes(256)
edges = (y[:, None] == y) * (torch.rand(256, 256) < 0.2) / 4 + torch.eye(256)
model = GraphNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for nodes in torch.randperm(256).split(32):
    optimizer.zero_grad()
    F.cross_entropy(model(x[nodes], edges[nodes][:, nodes]), y[nodes]).backward()
    optimizer.step()
