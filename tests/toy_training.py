"""A small classifier's script, with holes for a test to fill."""

SCRIPT = """
import torch
from torch import nn

{before}
x = torch.randn(900, 8)
y = (x @ torch.randn(8, 4)).argmax(1)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for epoch in range({epochs}):
    for rows in torch.randperm(600).split(30):
        {clear}
        loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        print("val_acc", (model(x[600:]).argmax(1) == y[600:]).float().mean().item())
    {each_epoch}
{after}
"""


def script(before="", clear="optimizer.zero_grad()", epochs=10, each_epoch="", after=""):
    return SCRIPT.format(**locals())
