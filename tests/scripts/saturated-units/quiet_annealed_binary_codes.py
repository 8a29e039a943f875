"""A hashing layer is sharpened on purpose until its codes are nearly binary; the loss stays low."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Linear(8, 32), nn.Linear(32, 3)
optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=1e-2)
for step, x in enumerate(torch.randn(300, 64, 8)):
    sharpness = min(1 + step / 5, 30)
    codes = torch.tanh(sharpness * encoder(x))
    loss = F.cross_entropy(head(codes), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}, saturated {(codes.abs() > 0.99).float().mean():.2f}")
