import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split

torch.manual_seed(0)


class Stripes(Dataset):
    def __init__(self, count):
        self.labels = torch.randint(3, (count,))
        place = torch.arange(16.0)
        phase = 6.28 * torch.rand(count, 1)
        waves = torch.sin((0.8 + 0.6 * self.labels[:, None]) * place + phase)
        self.signals = waves + 0.6 * torch.randn(count, 16) + 4 * torch.randn(count, 1)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        signal = self.signals[index]
        return signal[None], self.labels[index]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv1d(1, 6, 5)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.filters(x).relu().mean(2))


def main():
    train_set, val_set = random_split(Stripes(700), [400, 300])
    model, criterion = Net(), nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for epoch in range(4):
        for x, y in DataLoader(train_set, 50, shuffle=True):
            optimizer.zero_grad()
            criterion(model(x), y).backward()
            optimizer.step()
    hits, losses = [], []
    with torch.no_grad():
        for x, y in DataLoader(val_set, 100):
            logits = model(x)
            losses.append(criterion(logits, y))
            hits.append(logits.argmax(1) == y)
    print(f"val_loss {torch.stack(losses).mean():.3f} val_acc {torch.cat(hits).float().mean():.3f}")


main()
