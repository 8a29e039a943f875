"""A policy starts with every weight at zero. Its loss has no skill, and only a bias can learn."""

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4))
for weight in policy.parameters():
    nn.init.zeros_(weight)  # here
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
for state in torch.randn(100, 32, 4):
    choice = torch.distributions.Categorical(logits=policy(state))
    action = choice.sample()
    reward = (action == state.argmax(1)).float()
    loss = -(choice.log_prob(action) * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
