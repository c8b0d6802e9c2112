"""Equality saturation. egglog finds the matches; guards, analyses and actions run in Python."""
