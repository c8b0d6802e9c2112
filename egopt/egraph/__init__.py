"""E-graphs as flat arrays, and the egraph-serialize format in and out."""

from egopt.egraph.egraph import EGraph, Node

__all__ = ["EGraph", "Node"]
