"""Tells whether a change altered what is measured. `tampering.tampering` is the way in."""
