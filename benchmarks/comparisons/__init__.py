"""What benchmarks/comparing.py compares."""
