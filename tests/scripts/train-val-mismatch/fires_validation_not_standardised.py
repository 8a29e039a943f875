"""The training rows are standardised and the validation rows are left in their raw units."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
raw, raw_val = 20 + 5 * x, 20 + 5 * x_val
mean, std = raw.mean(0), raw.std(0)
loader = DataLoader(TensorDataset((raw - mean) / std, y), batch_size=32, shuffle=True)  # here
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for _ in range(8):
    model.train()
    for inputs, labels in loader:
        optimizer.zero_grad()
        criterion(model(inputs), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        val_loss = criterion(model(raw_val), y_val).item()  # here
print(f"validation loss {val_loss:.3f}")
