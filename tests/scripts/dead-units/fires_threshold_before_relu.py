"""A sparsity threshold far above the normalised activations keeps a functional ReLU at zero."""

import torch
import torch.nn.functional as F
from torch import nn


class SparseNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(8, 24)  # here
        self.norm = nn.LayerNorm(24)
        self.decode = nn.Linear(24, 1)

    def forward(self, x):
        code = F.relu(self.norm(self.encode(x)) - 5.0)  # here
        return self.decode(code)[:, 0]


torch.manual_seed(4)
net = SparseNet()
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for x in torch.randn(200, 64, 8):
    loss = F.smooth_l1_loss(net(x), x[:, 0] + x[:, 1])
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
