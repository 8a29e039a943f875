"""The log of a price of zero puts -inf among the targets, late in a single pass over the data."""

import numpy as np
import torch

torch.manual_seed(0)
rng = np.random.default_rng(0)
features = rng.normal(size=(4800, 6)).astype("float32")
prices = np.exp(features[:, 0] - 0.5 * features[:, 1])
prices[3777] = 0.0
with np.errstate(divide="ignore"):
    targets = np.log(prices)  # here
net = torch.nn.Linear(6, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for start in range(0, len(features), 32):
    x = torch.from_numpy(features[start : start + 32])
    y = torch.from_numpy(targets[start : start + 32])  # here
    loss = ((net(x).squeeze(1) - y) ** 2).mean()  # here
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
