"""Records a training step as aten operations, and replays it."""
