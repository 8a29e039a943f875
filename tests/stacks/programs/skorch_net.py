import torch
from skorch import NeuralNetClassifier
from torch import nn
from toy import classes

torch.manual_seed(0)
x, y, x_test, y_test = (part.numpy() for part in classes())
module = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))
net = NeuralNetClassifier(
    module,
    criterion=nn.CrossEntropyLoss,
    optimizer=torch.optim.Adam,
    lr=0.01,
    batch_size=32,
    max_epochs=8,
    iterator_train__shuffle=True,
    verbose=0,
)
net.fit(x, y)
net.score(x_test, y_test)
print(f"weights {sum(p.double().sum().item() for p in net.module_.parameters())!r}")
