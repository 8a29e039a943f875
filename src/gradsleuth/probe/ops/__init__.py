"""How tensors were made: the ops that were followed, and autograd's graph."""
