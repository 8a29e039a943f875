"""The model is moved to another device, with meta standing in for a GPU, and the batch is not."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
device = torch.device("meta")
x, y, _, _ = classes()
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).to(device)  # here
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, labels in loader:  # here
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)  # here
    loss.backward()
    optimizer.step()
print("finished")
