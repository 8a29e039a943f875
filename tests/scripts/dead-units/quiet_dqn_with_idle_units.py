"""Many ReLUs of a Q-network never fire on five states, and the rest learn the values exactly."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
q = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
target = copy.deepcopy(q).requires_grad_(False)
optimizer = torch.optim.Adam(q.parameters(), lr=1e-2)
for step in range(250):
    state, action = torch.randint(5, (32, 1)), torch.randint(2, (32, 1))
    following = (state + 2 * action - 1).clamp(min=0)
    done = (following == 5).float()
    with torch.no_grad():
        value = done + 0.8 * (1 - done) * target(following / 4).amax(1, keepdim=True)
    loss = F.mse_loss(q(state / 4).gather(1, action), value)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 19:
        target.load_state_dict(q.state_dict())
dead = (q[:4](state / 4).amax(0) == 0).float().mean().item()
print(f"loss {loss.item():.4f}, dead {dead:.2f}")
