"""BatchNorm over two rows turns every feature into plus or minus one, and little is learnt."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes(n=144)
loader = DataLoader(TensorDataset(x, y), batch_size=2, shuffle=True)  # here
# With the default epsilon, or a higher rate, each CPU's rounding sends the run its own way.
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32, eps=0.01), nn.ReLU())  # here
model.extend([nn.Linear(32, 32), nn.BatchNorm1d(32, eps=0.01), nn.ReLU(), nn.Linear(32, 4)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
for _ in range(2):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)  # here
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print(f"validation loss {F.cross_entropy(model(x_val), y_val):.3f}")
