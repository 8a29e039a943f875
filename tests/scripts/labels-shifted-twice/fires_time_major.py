"""A time-major RNN whose loss drops a position although the targets are shifted already."""

import text
import torch

torch.manual_seed(0)
embed, rnn = torch.nn.Embedding(text.VOCABULARY, 16), torch.nn.GRU(16, 16)
decode = torch.nn.Linear(16, text.VOCABULARY)
model = torch.nn.ModuleList([embed, rnn, decode])
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
criterion = torch.nn.NLLLoss()
for stream in text.rows().T.split(16, dim=1):
    source, target = stream[:-1], stream[1:]  # here
    scores = decode(rnn(embed(source))[0]).log_softmax(-1)
    loss = criterion(scores[:-1].flatten(0, 1), target[1:].flatten())  # here
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
