"""A discriminator at 0.69 means that the generator matches the data."""

import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Linear(2, 1)
critic = nn.Sequential(nn.Linear(1, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
opt_g = torch.optim.Adam(generator.parameters(), lr=5e-3, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(critic.parameters(), lr=1e-2, betas=(0.5, 0.999))
bce, ones, zeros = nn.BCEWithLogitsLoss(), torch.ones(64, 1), torch.zeros(64, 1)
for real in 0.5 + 0.5 * torch.randn(200, 64, 1):
    fake = generator(torch.randn(64, 2))
    opt_d.zero_grad()
    loss_d = (bce(critic(real), ones) + bce(critic(fake.detach()), zeros)) / 2
    loss_d.backward()
    opt_d.step()
    opt_g.zero_grad()
    bce(critic(fake), ones).backward()
    opt_g.step()
print(f"loss {loss_d.item():.3f}, mean {fake.mean().item():.2f}, std {fake.std().item():.2f}")
