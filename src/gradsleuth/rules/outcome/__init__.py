"""Symptoms. They stand alone only where no cause was found."""
