"""Only the model shifts."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)


class CausalModel(text.Bigram):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids)
        following = F.pad(labels, (0, 1), value=-100)[:, 1:]
        return F.cross_entropy(logits.flatten(0, 1), following.flatten())


model = CausalModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    loss = model(input_ids=rows, labels=rows)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
