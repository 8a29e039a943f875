"""Two common classes are learnt well, and the unweighted loss gives up on the rare third."""

import torch
import torch.nn.functional as F

torch.manual_seed(1)
shares = torch.tensor([0.55, 0.43, 0.02])
centres = torch.tensor([[1.5, 0.0], [-1.5, 0.0], [1.0, 1.0]])
y = torch.multinomial(shares, 4000, replacement=True)
x = centres[y] + torch.randn(4000, 2)
net = torch.nn.Linear(2, 3)
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for _ in range(300):
    rows = torch.randint(len(x), (64,))  # here
    loss = F.cross_entropy(net(x[rows]), y[rows])  # here
    loss.backward()
    opt.step()
    opt.zero_grad()
with torch.no_grad():
    guess = net(x).argmax(1)
print("recall", [round((guess[y == c] == c).float().mean().item(), 2) for c in range(3)])
