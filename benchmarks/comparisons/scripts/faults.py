import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(7)
readings = rng.normal(size=(2400, 6))
strain = readings[:, 0] ** 2 + readings[:, 1] ** 2 + 0.5 * rng.normal(size=2400)
faulty = (strain > 4).astype(np.float32)
features = torch.tensor(readings, dtype=torch.float32)
targets = torch.from_numpy(faulty)
x_train, y_train = features[:1600], targets[:1600]
x_test, y_test = features[1600:], targets[1600:]

net = nn.Sequential(nn.Linear(x_train.shape[1], 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
for step in range(50):
    rows = torch.randint(len(x_train), (200,))
    loss = F.binary_cross_entropy_with_logits(net(x_train[rows]).squeeze(1), y_train[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

net.eval()
with torch.no_grad():
    alarms = net(x_test).squeeze(1) > 0
print(f"test_f1 {f1_score(y_test.numpy(), alarms.numpy()):.3f}")
