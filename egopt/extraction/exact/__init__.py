"""Exact extraction: outside solvers close the parts that the search leaves open."""
