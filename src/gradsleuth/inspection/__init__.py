"""What a judged run shows of itself: its source with each line's values, and its batches."""
