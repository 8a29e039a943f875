"""The batch is shifted for a model that shifts its labels itself."""

import text
import torch
import torch.nn.functional as F

torch.manual_seed(0)


class CausalModel(text.Bigram):
    def forward(self, input_ids, labels):
        logits = super().forward(input_ids)
        following = F.pad(labels, (0, 1), value=-100)[:, 1:]
        return F.cross_entropy(logits.flatten(0, 1), following.flatten())  # here


model = CausalModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in text.rows().split(16):
    batch = {"input_ids": rows[:, :-1], "labels": rows[:, 1:]}  # here
    loss = model(**batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
