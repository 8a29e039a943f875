"""A ReLU RNN meets longer sequences with no clipping, and its gradient and loss run away."""

import torch
from torch import nn


def train():
    rnn = nn.RNN(1, 16, nonlinearity="relu", batch_first=True)  # here
    head = nn.Linear(16, 1)
    weights = [*rnn.parameters(), *head.parameters()]
    opt = torch.optim.SGD(weights, lr=0.02, momentum=0.9)
    for step in range(150):
        series = torch.randn(32, 3 + step // 8, 1)
        states, _ = rnn(series)  # here
        loss = (head(states) - series.cumsum(1)).square().mean()
        opt.zero_grad()
        loss.backward()  # here
        opt.step()  # here
        if loss.item() > 1e8:
            break
    print(f"step {step}, loss {loss.item():.3g}")


if __name__ == "__main__":
    torch.manual_seed(1)
    train()
