"""Tensor programs: their ops, shapes, constants and costs, apart from any file format."""
