"""A reward-weighted cross-entropy on sampled actions says nothing of skill; the reward rises."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4))
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-3)
rewards = []
for states in torch.randn(200, 64, 4):
    logits = policy(states)
    actions = torch.multinomial(logits.detach().softmax(1), 1).squeeze(1)
    reward = (actions == states.argmax(1)).float()
    loss = (F.cross_entropy(logits, actions, reduction="none") * reward).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    rewards.append(reward.mean().item())
print(f"reward {rewards[0]:.2f} to {rewards[-1]:.2f}")
