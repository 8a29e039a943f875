import numpy as np
import pandas as pd
import torch
from torch import nn

SEED = 0
torch.manual_seed(SEED)
rng = np.random.default_rng(SEED)
flats = pd.DataFrame({"area": rng.uniform(20, 140, 900), "district": rng.integers(0, 6, 900)})
flats["floor"] = rng.integers(0, 12, 900)
premium = np.array([9.0, 16.0, 8.0, 14.0, 7.0, 12.0])[flats["district"]]
flats["rent"] = flats["area"] * premium + 8 * flats["floor"] + rng.normal(0, 40, 900)
train, test = flats.iloc[:600], flats.iloc[600:]
columns = ["area", "district", "floor"]


def tensors(part):
    inputs = torch.tensor(part[columns].to_numpy(dtype="float32"))
    return inputs, torch.tensor(part["rent"].to_numpy(dtype="float32"))


x_train, y_train = tensors(train)
x_test, y_test = tensors(test)
model = nn.Sequential(nn.Linear(x_train.shape[1], 24), nn.ReLU(), nn.Linear(24, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(40):
    loss = nn.functional.mse_loss(model(x_train).squeeze(1), y_train)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    predicted = model(x_test).squeeze(1)
print(f"test_mae {(predicted - y_test).abs().mean():.1f}")
