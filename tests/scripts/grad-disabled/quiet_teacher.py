"""A trained teacher runs in eval mode under no_grad to give a student its targets."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import classes

torch.manual_seed(0)
x, y, x_val, y_val = classes()
teacher = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
optimizer = optim.Adam(teacher.parameters(), lr=0.01)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    loss = F.cross_entropy(teacher(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
teacher.eval()
student = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = optim.Adam(student.parameters(), lr=0.01)
for _ in range(100):
    rows = torch.randint(len(x), (32,))
    with torch.no_grad():
        soft = F.softmax(teacher(x[rows]) / 2, dim=1)
    loss = F.kl_div(F.log_softmax(student(x[rows]) / 2, dim=1), soft, reduction="batchmean")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
student.eval()
with torch.no_grad():
    print("accuracy", (student(x_val).argmax(1) == y_val).float().mean().item())
