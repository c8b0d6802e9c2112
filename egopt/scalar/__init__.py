"""Functions of blocks and scalar values, whatever format they came from. Start at optimize.py."""
