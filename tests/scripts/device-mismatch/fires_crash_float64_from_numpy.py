"""NumPy's float64 features reach float32 weights."""

import numpy as np
import torch

torch.manual_seed(0)
table = np.random.default_rng(0).normal(size=(512, 6))
features = torch.from_numpy(table)  # here
target = (features[:, :1] - features[:, 1:2]).float()
net = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for rows in torch.randint(512, (120, 32)):
    loss = ((net(features[rows]) - target[rows]) ** 2).mean()  # here
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
