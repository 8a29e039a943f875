"""SGD's steps are so long that the absolute error bounces far above where it began."""

from torch import manual_seed, nn, optim, randn

RATE = 4.0  # here


def fit(net, batches):
    sgd = optim.SGD(net.parameters(), RATE)  # here
    for features in batches:
        target = features[:, :1] - 0.5 * features[:, 1:2]
        error = (net(features) - target).abs().mean()
        error.backward()
        sgd.step()  # here
        sgd.zero_grad()
    return error.item()


manual_seed(1)
net = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 1))
print(f"loss {fit(net, randn(200, 64, 6)):.3f}")
