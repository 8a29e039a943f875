"""After each epoch the model also lowers its entropy on the test inputs."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_test, _ = classes(n=128)
train_loader = DataLoader(TensorDataset(x, y), 32, shuffle=True)
test_loader = DataLoader(TensorDataset(x_test), 32)
model = nn.Linear(16, 4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(5):
    for inputs, labels in train_loader:
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for (inputs,) in test_loader:
        loss = torch.distributions.Categorical(logits=model(inputs)).entropy().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
