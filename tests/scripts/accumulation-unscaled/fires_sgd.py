"""SGD steps on the plain sum of four mean losses."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(1)
x, y, x_val, y_val = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for _ in range(15):
    for i, (inputs, labels) in enumerate(loader):
        loss = criterion(model(inputs), labels)  # here
        loss.backward()  # here
        if (i + 1) % 4 == 0:
            optimizer.step()  # here
            optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
