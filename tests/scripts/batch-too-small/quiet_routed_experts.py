"""Each expert sees only a row or two, while the optimizer's step covers the whole batch."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
experts = nn.ModuleList(nn.Linear(4, 1) for _ in range(12))
slopes = torch.randn(12, 4) / 2
optimizer = torch.optim.SGD(experts.parameters(), lr=0.3)
for x in torch.randn(110, 24, 4):
    route = torch.randint(12, (24,))
    prediction = torch.zeros(24)
    for index in route.unique().tolist():
        prediction[route == index] = experts[index](x[route == index]).squeeze(1)
    loss = F.mse_loss(prediction, (x * slopes[route]).sum(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
