"""A critic under SGD sums a real and a fake pass, which are two terms of one loss."""

import torch
from torch import nn, optim
from toy import regression

torch.manual_seed(2)
x, y, x_val, y_val = regression(features=2)
real = 0.5 * x + 1
generator = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
critic = nn.Sequential(nn.Linear(2, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))
g_opt = optim.SGD(generator.parameters(), lr=0.02)
d_opt = optim.SGD(critic.parameters(), lr=0.1)
bce = nn.BCEWithLogitsLoss()
ones, zeros = torch.ones(32, 1), torch.zeros(32, 1)
for _ in range(125):
    critic.zero_grad()
    bce(critic(real[torch.randint(len(x), (32,))]), ones).backward()
    fake = generator(torch.randn(32, 4))
    bce(critic(fake.detach()), zeros).backward()
    d_opt.step()
    generator.zero_grad()
    bce(critic(fake), ones).backward()
    g_opt.step()
generator.eval()
with torch.no_grad():
    print("mean of samples, 1 wanted", generator(torch.randn(256, 4)).mean().item())
