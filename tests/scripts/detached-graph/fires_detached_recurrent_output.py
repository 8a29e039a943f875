"""The recurrent layer's output is detached, so only the head learns."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(0)
x, y, x_val, y_val = sequences()
rnn, head = nn.RNN(4, 8, batch_first=True), nn.Linear(8, 1)
optimizer = optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.01)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    states, _last = rnn(x[rows])
    summary = states[:, -1].detach()  # here
    loss = F.mse_loss(head(summary), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
rnn.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(head(rnn(x_val)[0][:, -1]), y_val).item())
