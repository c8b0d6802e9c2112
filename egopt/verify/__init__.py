"""Checking rules from their text: Z3 proves what it can, and generated instances test the rest."""
