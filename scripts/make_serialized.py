"""Make the dumps in serialized/ again, one for each program in serialized/sources/.

python scripts/make_serialized.py [OUT_DIR]
"""

import sys
from pathlib import Path

import egopt

HOME = Path(__file__).resolve().parent.parent / "serialized"


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else HOME
    for source in sorted((HOME / "sources").iterdir()):
        egraph = egopt.optimize(source).egraph
        egraph.save(folder / f"{source.stem}.json")
        print(f"{source.name}: {egraph.node_count} e-nodes")


if __name__ == "__main__":
    main()
