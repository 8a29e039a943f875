"""An autoencoder draws its code with sample(), so the encoder gets no gradient."""

import torch
from torch import nn

torch.manual_seed(0)
encoder, decoder = nn.Linear(8, 3), nn.Linear(3, 8)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
for x in torch.randn(80, 32, 3) @ torch.randn(3, 8):
    code = torch.distributions.Normal(encoder(x), 0.1).sample()  # here
    optimizer.zero_grad()
    (decoder(code) - x).square().mean().backward()
    optimizer.step()
