"""Cranelift IR as text."""

from egopt.formats import Format

FORMAT = Format(
    "CLIF",
    "egopt.formats.clif.program",
    suffixes=(".clif",),
    cost_unit="points",
    options=("target", "zero_page"),
    targets=("cpu", "gpu"),
    vocabulary="egopt.scalar.vocabulary:SCALAR",
    batch_bytes=1 << 20,  # Enough text that compiling the rules is a small part of the time.
)
