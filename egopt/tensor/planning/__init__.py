"""Kernel planning: which values are written to memory, and which are computed where needed."""
