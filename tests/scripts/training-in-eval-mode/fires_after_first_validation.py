"""train() is called once, so dropout stays off after the first validation."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(4)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
model.train()
for _ in range(10):
    for inputs, labels in loader:
        loss = F.cross_entropy(model(inputs), labels)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()  # here
    with torch.no_grad():
        print("validation loss", F.cross_entropy(model(x_val), y_val).item())
