"""Teach distilgpt2 the HTTP status codes, with LoRA and the Hugging Face Trainer.

    gradsleuth run examples/lora_finetune.py

It needs `transformers`, `peft` and `accelerate`, and downloads the model (350 MB) on first use.
The script is correct. To see a finding, mask the labels by `ids == tokenizer.pad_token_id`, as
DataCollatorForLanguageModeling does: the end of each answer is then never learnt.
"""

import tempfile
from http import HTTPStatus

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

NAME = "distilbert/distilgpt2"

set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
texts = [f"HTTP {code.value} means {code.phrase}{tokenizer.eos_token}" for code in HTTPStatus]


def collate(examples):
    batch = tokenizer(examples, padding=True, return_tensors="pt")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), lora)

with tempfile.TemporaryDirectory() as scratch:
    arguments = TrainingArguments(
        scratch,
        num_train_epochs=4,
        per_device_train_batch_size=8,
        learning_rate=2e-3,
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
    )
    Trainer(model, arguments, data_collator=collate, train_dataset=texts).train()

model.eval()
prompt = tokenizer("HTTP 404 means", return_tensors="pt").to(model.device)
reply = model.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)
print(repr(tokenizer.decode(reply[0])))
