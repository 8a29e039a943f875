import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, _, _ = classes()
model, masks = nn.Linear(16, 4), F.one_hot(y).float()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (50, 32)):
    logits, truth = model(x[rows]), masks[rows]
    guess = (logits.sigmoid() > 0.5).float()  # here
    dice = (2 * (guess * truth).sum() + 1) / (guess.sum() + truth.sum() + 1)
    optimizer.zero_grad()
    (F.binary_cross_entropy_with_logits(logits, truth) + 1 - dice).backward()
    optimizer.step()
