"""GradScaler skips the first steps while its scale overflows a float16 activation."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(2)
x, y, x_val, y_val = classes()
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**26)
for _ in range(8):
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        hidden = model[0](x[rows]).half().relu()
        loss = F.cross_entropy(model[2](hidden.float()), y[rows])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
print("scale", scaler.get_scale())
model.eval()
with torch.no_grad():
    print("accuracy", (model(x_val).argmax(1) == y_val).float().mean().item())
