"""SPIR-V binaries."""

from egopt.formats.spirv.program import read

__all__ = ["read"]
