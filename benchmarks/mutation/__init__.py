"""The parts of the mutation benchmark; mutants.py is its command."""
