"""A loaded coefficient saturates the sigmoid on the wrong side, so BCELoss cannot undo it."""

import torch
from torch import nn, optim
from toy import binary

torch.manual_seed(1)
x, y, x_val, y_val = binary()
x[:, 0], x_val[:, 0] = (x[:, 0] > 0).float(), (x_val[:, 0] > 0).float()
old_weights = torch.zeros(1, 16)
old_weights[0, 0] = 30.0
model = nn.Sequential(nn.Linear(16, 1), nn.Sigmoid())  # here
model[0].load_state_dict({"weight": old_weights, "bias": torch.zeros(1)})
criterion = nn.BCELoss()  # here
optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for _ in range(250):
    rows = torch.randint(len(x), (128,))
    loss = criterion(model(x[rows]).squeeze(1), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("training loss", loss.item())
model.eval()
with torch.no_grad():
    print("accuracy", ((model(x_val).squeeze(1) > 0.5) == y_val).float().mean().item())
