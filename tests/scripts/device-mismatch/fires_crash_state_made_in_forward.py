"""The model is moved to float64, but forward still makes its first hidden state in float32."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import sequences


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 16)
        self.head = nn.Linear(16, 1)

    def forward(self, series):
        state = torch.zeros(len(series), 16)  # here
        for reading in series.unbind(1):
            state = self.cell(reading, state)  # here
        return self.head(state)


torch.manual_seed(0)
x, y, _, _ = sequences(length=4)
model = Recurrent().double()  # here
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for rows in torch.randint(len(x), (100, 32)):
    loss = F.mse_loss(model(x[rows].double()), y[rows].double())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
