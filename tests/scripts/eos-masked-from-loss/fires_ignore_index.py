"""The end token doubles as padding, and the loss ignores padding."""

import text
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

torch.manual_seed(0)
EOS = 1
PAD = EOS  # here
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
texts = [torch.tensor([*words, EOS]) for words in text.sentences()]
for start in range(0, len(texts), 16):
    batch = pad_sequence(texts[start : start + 16], batch_first=True, padding_value=PAD)
    logits = model(batch[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), ignore_index=PAD)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
