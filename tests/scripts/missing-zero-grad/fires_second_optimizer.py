"""Of two optimizers, the first is cleared twice and the second never."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()
encoder = nn.Sequential(nn.Linear(8, 32), nn.Tanh())
head = nn.Linear(32, 1)
encoder_opt = torch.optim.Adam(encoder.parameters(), lr=0.005)
head_opt = torch.optim.Adam(head.parameters(), lr=0.005)
for _ in range(120):
    rows = torch.randint(len(x), (32,))
    encoder_opt.zero_grad()
    encoder_opt.zero_grad()  # here
    loss = (head(encoder(x[rows])) - y[rows]).pow(2).mean()
    loss.backward()  # here
    encoder_opt.step()
    head_opt.step()  # here
model = nn.Sequential(encoder, head)
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(x_val), y_val).item())
