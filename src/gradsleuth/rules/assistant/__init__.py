"""What an assistant guessed, and a trial bore out."""
