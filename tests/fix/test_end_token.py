import pytest
from tracing import assert_found_and_mended

from gradsleuth.rerun.comparison import is_clear_gain
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.figures import Measure, figures

RULE = "eos-masked-from-loss"
SCRIPT = """
import torch
import torch.nn.functional as F

torch.manual_seed(0)
pad_token_id = EOS = 1
texts = [[*range(start, 12), EOS] for start in torch.randint(2, 8, (240,)).tolist()]

def pad(rows):
    ids = torch.tensor([row + [EOS] * (12 - len(row)) for row in rows])
    attended = torch.arange(12) < torch.tensor([len(row) for row in rows])[:, None]
    return {{"input_ids": ids, "attention_mask": attended.long()}}

{collator}

class Bigram(torch.nn.Embedding):
    def forward(self, input_ids, attention_mask, labels):
        logits = super().forward(input_ids)[:, :-1]
        return F.cross_entropy({arguments})

model = Bigram(12, 12)
optimizer = torch.optim.Adam(model.parameters(), 0.3)
for start in range(0, len(texts), 8):
    optimizer.zero_grad()
    model(**collate(texts[start : start + 8])).backward()
    optimizer.step()
"""
FLAT = "logits.flatten(0, 1), labels[:, 1:].flatten()"
OWN = """
def collate(rows):
    batch = pad(rows)
    labels = batch["input_ids"].clone()
    {}  # here
    return {{**batch, "labels": labels}}
"""
BY_ID = "labels[labels == pad_token_id] = -100"
HUGGING_FACE = """
from tokenizers import Tokenizer, models
from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

words = models.WordLevel({str(number): number for number in range(12)}, "0")
tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="1")
texts = [{"input_ids": text} for text in texts]
collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)  # here
"""


@pytest.mark.parametrize(
    ("collator", "arguments", "edit"),
    [
        (OWN.format(BY_ID), FLAT, 0),
        (OWN.format(BY_ID), "logits.transpose(1, 2), labels[:, 1:]", 1),
        (OWN.format("labels = torch.where(labels != EOS, labels, -100)"), FLAT, 1),
        pytest.param(HUGGING_FACE, FLAT, 0, marks=pytest.mark.slow),
    ],
    ids=["by-mask", "first-end", "where", "hugging-face"],
)
def test_the_collator_is_marked_and_its_edit_teaches_the_model_to_stop(
    tmp_path, collator, arguments, edit
):
    def unended(traced):
        execution = Execution(Change(), traced.result, tmp_path, "", "", 0, False, False)
        [figure] = figures(execution, Measure(endings=True)).values()
        return figure

    source = SCRIPT.format(collator=collator, arguments=arguments)
    before, after = map(unended, assert_found_and_mended(tmp_path, source, RULE, edit))
    assert (before.value, after.value) == (1, 0)
    assert is_clear_gain(before, after)
