"""Experts that the router hardly weights get tiny gradients, which has nothing to do with depth."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
router = nn.Linear(8, 4)
router.bias.data.copy_(torch.tensor([0.0, 0.0, -5.0, -11.0]))
experts = [nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)) for _ in range(4)]
optimizer = torch.optim.Adam(nn.ModuleList([router, *experts]).parameters(), lr=1e-2, fused=True)
for x in torch.randn(120, 64, 8):
    gates = router(x).softmax(1)
    logits = (torch.stack([expert(x) for expert in experts], 1) * gates[..., None]).sum(1)
    loss = F.cross_entropy(logits, x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
