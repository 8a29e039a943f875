"""A sparse code is mostly zeros in each row, yet its units take turns and rebuild the inputs."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
atoms = torch.randn(24, 16)
encoder, decoder = nn.Linear(16, 64), nn.Linear(64, 16)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)
for _ in range(300):
    x = atoms[torch.randint(24, (64,))] + 0.05 * torch.randn(64, 16)
    code = torch.relu(encoder(x))
    loss = F.mse_loss(decoder(code), x) + 0.5 * code.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}, zeros {(code == 0).float().mean():.2f}")
