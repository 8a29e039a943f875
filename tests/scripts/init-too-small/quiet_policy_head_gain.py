"""A policy head starts with gain 0.01 on purpose, so that the first actions are uniform."""

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 3))
for layer, gain in zip(policy[::2], (2**0.5, 2**0.5, 0.01), strict=True):
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3, eps=1e-5)
for states in torch.randn(150, 64, 4):
    choice = torch.distributions.Categorical(logits=policy(states))
    actions = choice.sample()
    reward = (actions == states[:, :3].argmax(1)).float()
    loss = -(choice.log_prob(actions) * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"reward {reward.mean():.3f}")
