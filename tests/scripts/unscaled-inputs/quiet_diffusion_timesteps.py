"""Float timesteps up to 1000 enter the model, which turns them into sines before any layer."""

import torch
import torch.nn.functional as F
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(-3, -1, 4))
        self.net = nn.Sequential(nn.Linear(10, 32), nn.SiLU(), nn.Linear(32, 2))

    def forward(self, x, t):
        angles = t * self.frequencies
        return self.net(torch.cat([x, angles.sin(), angles.cos()], 1))


torch.manual_seed(0)
model = Denoiser()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for clean in 0.3 * torch.randn(200, 64, 2):
    t, noise = torch.randint(1, 1000, (64, 1)).float(), torch.randn(64, 2)
    noisy = (1 - t / 1000).sqrt() * clean + (t / 1000).sqrt() * noise
    loss = F.mse_loss(model(noisy, t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
