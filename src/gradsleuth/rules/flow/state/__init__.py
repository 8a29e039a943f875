"""The state that is kept, copied and restored: models, optimizers and what else a run holds."""
