"""The model is random in eval mode because it samples a latent; its dropout obeys the mode."""

import torch
import torch.nn.functional as F
from torch import nn, optim
from toy import regression

torch.manual_seed(0)
x, y, x_val, y_val = regression()


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(8, 16), nn.Linear(8, 8)

    def forward(self, inputs):
        mean, log_var = self.encode(F.dropout(inputs, 0.05, self.training)).chunk(2, dim=1)
        latent = mean + torch.randn_like(mean) * (log_var / 2).exp()
        kl = (mean**2 + log_var.exp() - log_var - 1).mean() / 2
        return F.mse_loss(self.decode(latent), inputs) + 0.05 * kl


model = Vae()
optimizer = optim.Adam(model.parameters(), lr=0.02)
for _ in range(150):
    loss = model(x[torch.randint(len(x), (32,))])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("validation loss", model(x_val).item())
