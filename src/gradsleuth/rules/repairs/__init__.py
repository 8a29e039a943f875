"""Ways of editing a training script that several rules share."""
