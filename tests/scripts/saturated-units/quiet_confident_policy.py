"""A policy's tanh units saturate as it grows sure of its actions, and the reward is high."""

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
for states in torch.randn(200, 64, 4):
    choice = torch.distributions.Categorical(logits=policy(states))
    actions = choice.sample()
    reward = (actions == (states[:, 0] > 0)).float()
    loss = -(choice.log_prob(actions) * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
flat = (policy[:4](states).abs() > 0.95).float().mean().item()
print(f"reward {reward.mean():.3f}, saturated {flat:.2f}")
