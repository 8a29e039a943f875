"""A loop that never waits for its device, with most of what the probe listens to."""

import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

device = os.environ.get("DEVICE", "cpu")
torch.manual_seed(0)
x_train, y_train = (part.to(device) for part in classes()[:2])
batches = TensorDataset(x_train.view(-1, 16, 16), y_train.view(-1, 16))
teacher = nn.Linear(16, 4).to(device).requires_grad_(False).eval()
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
for _ in range(25):
    for index, (x, y) in enumerate(DataLoader(batches, None, shuffle=True)):
        with torch.no_grad():
            hint = teacher(x)
        logits = model(x)
        loss = F.cross_entropy(logits, y) + 1e-3 * ((logits - hint).square().mean() + 1).sqrt()
        (loss / 2).backward()
        if index % 2:
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
print(f"weights {sum(p.double().sum().item() for p in model.parameters())!r}")
