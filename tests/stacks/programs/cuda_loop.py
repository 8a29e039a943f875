import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import classes


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 128)
        self.block = nn.Sequential(nn.Linear(128, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(128, 4)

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
x_train, y_train, x_val, y_val = classes(2048)
loader = DataLoader(TensorDataset(x_train, y_train), 32, shuffle=True, pin_memory=True)
model = net = Net().cuda()
# wrapping
optimizer = torch.optim.AdamW(net.parameters(), lr=0.002)
# set-up
for _ in range(5):
    model.train()
    for x, y in loader:
        train_step(x.cuda(non_blocking=True), y.cuda(non_blocking=True))
    model.eval()
    with torch.no_grad():
        accuracy = (model(x_val.cuda()).argmax(1).cpu() == y_val).float().mean()
print(f"{accuracy} weights {sum(p.double().sum().item() for p in net.state_dict().values())!r}")
