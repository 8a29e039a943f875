"""Devices, precision and speed."""
