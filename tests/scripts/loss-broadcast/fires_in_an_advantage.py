"""An actor's advantage is (N,) rewards less (N, 1) values."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, *_ = classes()
model = nn.ModuleDict({"actor": nn.Linear(16, 4), "critic": nn.Linear(16, 1)})
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(x), (20, 32)):
    policy = torch.distributions.Categorical(logits=model["actor"](x[rows]))
    actions, values = policy.sample(), model["critic"](x[rows])
    rewards = (actions == y[rows]).float()
    advantages = rewards - values.detach()  # here
    loss = F.mse_loss(values[:, 0], rewards) - (policy.log_prob(actions) * advantages).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
