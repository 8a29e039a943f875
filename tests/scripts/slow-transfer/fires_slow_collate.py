"""Each batch waits 12 ms in its collate function, with no worker to hide the wait."""

import time

import torch
import torch.utils.data as tud
from toy import regression


def fetch(rows):
    time.sleep(0.012)  # here
    return x[rows], y[rows]


torch.manual_seed(1)
x, y, _, _ = regression(n=3200)
batches = tud.DataLoader(range(len(x)), 32, shuffle=True, collate_fn=fetch)  # here
net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for inputs, target in batches:  # here
    loss = (net(inputs) - target).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
print(f"loss {loss.item():.3f}")
