"""One row per step is too noisy for a rate that suits a batch of 64, so the loss never settles."""

import torch
import torch.nn.functional as F
from toy import binary

BATCH = 1  # here
torch.manual_seed(0)
x, y, x_val, y_val = binary()
net = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for _ in range(400):
    rows = torch.randint(len(x), (BATCH,))  # here
    loss = F.binary_cross_entropy_with_logits(net(x[rows])[:, 0], y[rows])  # here
    loss.backward()
    opt.step()
    opt.zero_grad()
net.eval()
with torch.no_grad():
    print(f"validation loss {F.binary_cross_entropy_with_logits(net(x_val)[:, 0], y_val):.3f}")
