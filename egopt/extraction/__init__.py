"""Choosing the cheapest terms of an e-graph."""

from egopt.extraction.extractors import extract
from egopt.extraction.result import Extraction

__all__ = ["Extraction", "extract"]
