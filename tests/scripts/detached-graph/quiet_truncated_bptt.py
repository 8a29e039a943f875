"""The recurrent state is detached between windows of a long stream."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import sequences

torch.manual_seed(4)
x, y, x_val, y_val = sequences(n=32, length=96)
targets = (x[:, :, :1] + F.pad(x, (0, 0, 1, 0))[:, :-1, 1:2]) / 2**0.5
rnn, head = nn.RNN(4, 16, batch_first=True), nn.Linear(16, 1)
optimizer = optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.01)
for _ in range(6):
    state = torch.zeros(1, len(x), 16)
    for inputs, wanted in zip(x.split(6, dim=1), targets.split(6, dim=1), strict=True):
        outputs, state = rnn(inputs, state.detach())
        loss = F.mse_loss(head(outputs), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("training loss", loss.item())
