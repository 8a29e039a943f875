"""Fine-tunes every weight of a pretrained encoder, to tell animals from cities."""

import random
import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name, steps, batch_size = sys.argv[1], 12, 8
random.seed(0)
torch.manual_seed(0)
ANIMALS = ["fox", "owl", "bear", "deer", "wolf", "crow", "swan", "frog", "horse", "cat"]
CITIES = ["Paris", "Rome", "Oslo", "Lima", "Cairo", "Tokyo", "Berlin", "Madrid", "Dublin", "Vienna"]
FRAMES = ["I like {}", "{} again", "about {}", "we saw {}", "it is {}", "{} is nice"]
rows = [
    (frame.format(word), label)
    for label, words in enumerate((ANIMALS, CITIES))
    for word in words
    for frame in FRAMES
]
random.shuffle(rows)
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2, dtype=torch.float32)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def encoded(rows):
    texts, labels = zip(*rows, strict=True)
    return tokenizer(list(texts), padding=True, return_tensors="pt"), torch.tensor(labels)


model.train()
for step in range(steps):
    inputs, labels = encoded(rows[step * batch_size : (step + 1) * batch_size])
    model(**inputs, labels=labels).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.eval()
with torch.no_grad():
    inputs, labels = encoded(rows[steps * batch_size :])
    print("val_acc", (model(**inputs).logits.argmax(1) == labels).float().mean().item())
