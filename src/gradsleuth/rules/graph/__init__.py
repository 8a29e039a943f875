"""Whether every weight is connected to the loss and to an optimizer."""
