import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


class Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x > 0)
        return x.clamp(min=0)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


torch.manual_seed(0)
x, y, _, _ = classes()
body, head = nn.Linear(16, 32), nn.Linear(32, 4)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.01)
for rows in torch.randint(len(x), (80, 32)):
    features = Rectifier.apply(body(x[rows]))
    loss = F.cross_entropy(head(features.detach()), y[rows])  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
