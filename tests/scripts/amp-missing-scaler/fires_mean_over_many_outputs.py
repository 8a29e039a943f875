"""A mean over 32,768 small errors gives float16 gradients that underflow, with no scaler."""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 256, bias=False)

    @torch.autocast("cpu", dtype=torch.float16)  # here
    def forward(self, code):
        return self.layer(code)


torch.manual_seed(1)
net, basis = Decoder(), torch.randn(2, 256)
opt = torch.optim.Adam(net.parameters(), lr=3e-2, eps=1e-12)
for code in torch.randn(110, 128, 2):
    metres, wanted = net(code).float() / 100, code @ basis / 100
    loss = (metres - wanted).square().mean()
    opt.zero_grad()
    loss.backward()  # here
    opt.step()  # here
print(f"relative error {loss.item() / wanted.var().item():.3f}")
