import torch
import torch.nn.functional as F
from torch import nn
from toy import classes


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 32)
        self.block = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        hidden = self.block(self.stem(x).relu())
        return self.head(self.drop(hidden))


def loss_of(x, y):
    return F.cross_entropy(model(x), y)


def train_step(x, y):
    optimizer.zero_grad()
    loss_of(x, y).backward()
    optimizer.step()


torch.manual_seed(0)
x_train, y_train, x_val, y_val = classes()
model = net = Net()
optimizer = torch.optim.AdamW(net.parameters(), lr=0.005)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
# set-up
for _ in range(5):
    model.train()
    for rows in torch.randperm(512).split(32):
        train_step(x_train[rows], y_train[rows])
    scheduler.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(x_val).argmax(1) == y_val).float().mean()
print(f"{accuracy} weights {sum(p.double().sum().item() for p in net.parameters())!r}")
