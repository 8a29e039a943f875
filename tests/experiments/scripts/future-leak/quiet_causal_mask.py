"""A next-token model with a causal mask."""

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
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        h = self.layer(self.embed(tokens), mask)
        return self.head(h).transpose(1, 2)


model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for text in torch.randint(20, (6, 8, 11)):
    loss = F.cross_entropy(model(text[:, :-1]), text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
