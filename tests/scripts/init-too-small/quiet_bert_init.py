"""Weights of size 0.02 are right for a Transformer, whose norms and residuals carry the signal."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, head = nn.Embedding(8, 16), nn.Linear(16, 8)
block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
model = nn.ModuleList([embed, block, head])
for weight in model.parameters():
    if weight.dim() > 1:
        nn.init.normal_(weight, std=0.02)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, fused=True)
for tokens in torch.randint(8, (100, 16, 4)):
    logits = head(block(embed(tokens)).mean(1))
    loss = F.cross_entropy(logits, tokens.amax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
