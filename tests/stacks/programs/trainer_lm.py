import text
import torch
import transformers as hf

hf.set_seed(0)
PAD, END = 0, 1


def example(words):
    ids = [*words, END]
    return {"input_ids": ids, "labels": ids}


def collate(examples):
    def padded(key, value):
        rows = [torch.tensor(example[key]) for example in examples]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)

    ids, labels = padded("input_ids", PAD), padded("labels", -100)
    return {"input_ids": ids, "attention_mask": ids != PAD, "labels": labels}


config = hf.LlamaConfig(
    vocab_size=text.VOCABULARY,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    attention_dropout=0.1,
    bos_token_id=None,
    eos_token_id=END,
)
model = hf.LlamaForCausalLM(config)
arguments = hf.TrainingArguments(
    "output",
    max_steps=80,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    learning_rate=1e-2,
    warmup_steps=8,
    eval_strategy="steps",
    eval_steps=40,
    per_device_eval_batch_size=64,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
)
trainer = hf.Trainer(
    model,
    arguments,
    data_collator=collate,
    train_dataset=[example(words) for words in text.sentences(512)],
    eval_dataset=[example(words) for words in text.sentences(64, seed=1)],
)
trainer.train()
print(f"weights {sum(p.double().sum().item() for p in model.parameters())!r}")
