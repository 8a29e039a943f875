"""An encoder fills in blanks from both sides."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, tokens):
        h = self.layer(self.embed(tokens))
        return self.head(h).transpose(1, 2)


model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for text in torch.randint(20, (6, 8, 11)):
    blank = torch.rand(text.shape) < 0.3
    loss = F.cross_entropy(model(text.masked_fill(blank, 0)), text.masked_fill(~blank, -100))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
