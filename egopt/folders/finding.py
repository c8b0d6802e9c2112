"""The programs in a folder, in the batches that share a run of the pipeline."""

import os
from pathlib import Path

from egopt import formats
from egopt.errors import EgoptError

# A batch takes at most one in so many of the bytes that are left, down to that share of a full one.
_LAST_BATCHES = 4


def programs_in(folder: Path, output: Path | None) -> list[Path]:
    """A folder of outputs that lies inside it is left out, so a second run sees the same files."""

    def fail(error: OSError) -> None:
        raise EgoptError(f"{error.filename}: cannot read it: {error.strerror}")

    skipped, names = output and output.resolve(), []
    for parent, children, files in os.walk(folder, onerror=fail):
        children[:] = [child for child in children if Path(parent, child).resolve() != skipped]
        paths = [Path(parent, name) for name in files if not name.startswith(".")]
        names += [path.relative_to(folder) for path in paths if formats.found_in(path)]
    if not names:
        raise EgoptError(f"{folder}: no file in it ends in one of {', '.join(formats.suffixes())}")
    return sorted(names)


def batches(folder: Path, names: list[Path]) -> list[list[Path]]:
    """The largest files and batches come first, so that no worker is left alone at the end."""
    kinds = {name: formats.of_file(folder / name) for name in names}
    sizes = {name: path.stat().st_size if (path := folder / name).exists() else 0 for name in names}
    found: list[list[Path]] = []
    room, left = 0, sum(sizes.values())
    for name in sorted(names, key=lambda name: (kinds[name].name, -sizes[name])):
        if room <= 0 or kinds[name] is not kinds[found[-1][0]]:
            found.append([])
            most = kinds[name].batch_bytes
            room = min(most, max(left, most) // _LAST_BATCHES)
        found[-1].append(name)
        room, left = room - sizes[name], left - sizes[name]
    return found
