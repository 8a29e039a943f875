"""The first load matches nothing; the script sees that and loads again without the prefix."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import regression

torch.manual_seed(3)
x, y, x_val, y_val = regression()


def build():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))


model = build()
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
for _ in range(150):
    rows = torch.randint(len(x), (32,))
    loss = F.mse_loss(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
state = model.state_dict(prefix="module.")
restored = build()
if restored.load_state_dict(state, strict=False).missing_keys:
    restored.load_state_dict({k.removeprefix("module."): v for k, v in state.items()})
restored.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(restored(x_val), y_val).item())
