"""A one-step forecaster pads its convolution on both sides."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
series = torch.sin(0.3 * torch.arange(600.0)) + 0.1 * torch.randn(600)
windows = series.unfold(0, 17, 4)[:, None]
model = nn.Sequential(nn.Conv1d(1, 6, 3, padding=1), nn.Tanh(), nn.Conv1d(6, 1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for window in windows.split(12):
    forecast = model(window[..., :-1])  # here
    optimizer.zero_grad()
    F.mse_loss(forecast, window[..., 1:]).backward()
    optimizer.step()
