"""The names of the extractors."""

from egopt.errors import EgoptError

EXTRACTORS = ("tree", "dag", "exact")

# What extraction-gym calls its extractors of the same kinds.
_ALIASES = {
    "bottom-up": "tree",
    "faster-bottom-up": "tree",
    "prio-queue": "tree",
    "greedy-dag": "dag",
    "faster-greedy-dag": "dag",
    "global-greedy-dag": "dag",
    "ilp-cbc": "exact",
    "ilp-cbc-timeout": "exact",
    "faster-ilp-cbc": "exact",
    "faster-ilp-cbc-timeout": "exact",
}


def canonical(name: str) -> str:
    """Which of `EXTRACTORS` a name or an alias stands for."""
    if name in EXTRACTORS:
        return name
    if name in _ALIASES:
        return _ALIASES[name]
    raise EgoptError(f'there is no extractor "{name}"; choose tree, dag or exact')
