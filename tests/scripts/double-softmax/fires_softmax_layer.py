"""The model ends in Softmax, which CrossEntropyLoss applies again."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4), nn.Softmax(dim=1))  # here
criterion = nn.CrossEntropyLoss()  # here
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(8):
    for inputs, labels in loader:
        loss = criterion(model(inputs), labels)  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
