"""A ReLU RNN's gradient norm has tall peaks, and clipping keeps them from the weights."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rnn, head = nn.RNN(1, 16, nonlinearity="relu", batch_first=True), nn.Linear(16, 1)
weights = [*rnn.parameters(), *head.parameters()]
optimizer = torch.optim.SGD(weights, lr=0.02, momentum=0.9)
for series in torch.randn(120, 32, 10, 1):
    loss = F.mse_loss(head(rnn(series)[0]), series.cumsum(1))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(weights, 0.5)
    optimizer.step()
print(f"loss {loss.item():.3f}")
