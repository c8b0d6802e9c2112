"""Cranelift IR as text."""

from egopt.formats.clif.program import optimize_together, read

__all__ = ["optimize_together", "read"]
