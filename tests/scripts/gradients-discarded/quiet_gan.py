"""The generator's backward leaves gradients in the critic, which are rightly thrown away."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression(features=2)
real = 0.5 * x + 1
generator = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
critic = nn.Sequential(nn.Linear(2, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))
g_opt = optim.Adam(generator.parameters(), lr=0.002, betas=(0.5, 0.999))
d_opt = optim.Adam(critic.parameters(), lr=0.005, betas=(0.5, 0.999))
bce = nn.BCEWithLogitsLoss()
ones, zeros = torch.ones(32, 1), torch.zeros(32, 1)
for _ in range(125):
    fake = generator(torch.randn(32, 4))
    d_opt.zero_grad()
    d_loss = bce(critic(real[torch.randint(len(x), (32,))]), ones)
    (d_loss + bce(critic(fake.detach()), zeros)).backward()
    d_opt.step()
    g_opt.zero_grad()
    bce(critic(fake), ones).backward()
    g_opt.step()
generator.eval()
with torch.no_grad():
    print("mean of samples, 1 wanted", generator(torch.randn(256, 4)).mean().item())
