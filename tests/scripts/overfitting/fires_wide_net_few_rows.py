"""A wide net memorises 96 rows while validation loss climbs for most of the run."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
y = torch.randint(2, (496,))
x = torch.randn(496, 24) + 0.35 * (y[:, None] - 0.5)
loader = DataLoader(TensorDataset(x[:96], y[:96]), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(24, 128), nn.ReLU(), nn.Linear(128, 2))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(80):  # here
    model.train()
    for inputs, labels in loader:
        optimizer.zero_grad()
        criterion(model(inputs), labels).backward()  # here
        optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = criterion(model(x[96:]), y[96:]).item()  # here
print(f"validation loss {val_loss:.3f}")
