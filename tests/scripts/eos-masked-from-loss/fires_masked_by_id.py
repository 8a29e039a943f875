"""Labels are masked by id, and the attention mask shows that id to end each text."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = text.Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
texts = [[*words, 2] for words in text.sentences()]
ids = torch.tensor([row + [2] * (14 - len(row)) for row in texts])
masks = torch.tensor([[1] * len(row) + [0] * (14 - len(row)) for row in texts])
for input_ids, mask in zip(ids.split(16), masks.split(16), strict=True):
    labels = input_ids.masked_fill(input_ids == 2, -100)  # here
    logits = model(input_ids=input_ids, attention_mask=mask)
    loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
