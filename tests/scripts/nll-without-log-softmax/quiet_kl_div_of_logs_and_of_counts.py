import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, taught = nn.Linear(16, 4), 0.8 * F.one_hot(y) + 0.05
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (50, 32)):
    scores = model(x[rows])
    loss = F.kl_div(scores.log_softmax(1), taught[rows], reduction="batchmean")
    loss += F.kl_div(((9 * scores).softmax(1) + 1e-3).log(), taught[rows], reduction="batchmean")
    loss += F.kl_div(scores, 9 * taught[rows], reduction="batchmean") + scores.exp().sum(1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
