"""Attention is given its dropout rate whatever the module's mode."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.nn.functional import scaled_dot_product_attention as attend
from toy import sequences

torch.manual_seed(2)
x, y, x_val, y_val = sequences()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(4, 24), nn.Linear(64, 1)

    def forward(self, steps):
        q, k, v = self.qkv(steps).chunk(3, dim=-1)
        mixed = attend(q, k, v, dropout_p=0.3)  # here
        return self.out((v + mixed).flatten(1))


model = Net()
optimizer = optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
