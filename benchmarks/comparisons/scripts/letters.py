import random

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
words = "the then there that these red read reed tree treat dear deer heat heard".split()
text = " ".join(random.Random(1).choices(words, k=1500))
letters = sorted(set(text))
data = torch.tensor([letters.index(letter) for letter in text])
splits = {"train": data[:6000], "val": data[6000:]}


def batch(split, size):
    starts = torch.randint(len(splits[split]) - 9, (size,))
    rows = torch.stack([splits[split][start : start + 9] for start in starts])
    return rows[:, :-1], rows[:, 1:]


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(len(letters), width)
        self.memory = nn.GRU(width, width, batch_first=True)
        self.out = nn.Linear(width, len(letters))

    def forward(self, tokens):
        return self.out(self.memory(self.embed(tokens))[0])


model = Model(6)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
for step in range(30):
    inputs, targets = batch("train", 24)
    loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    inputs, targets = batch("val", 200)
    val_loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
print(f"val_loss {val_loss:.4f}")
