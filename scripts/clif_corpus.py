"""Count instructions other than constants, in egopt's output and in Cranelift's.

    python scripts/clif_corpus.py CORPUS [FLAG...]

CORPUS holds MODULE/O0/*.clif, the input, and MODULE/O2/*.clif, what Cranelift made of it:
`wasmtime compile --emit-clif` writes them with `-O opt-level=0` and `-O opt-level=2`. The flags go
to `egopt optimize`. Opcodes are counted from the text, without egopt's reader.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

INSTRUCTION = re.compile(r"^(?:@\w+)? +(?:v[\d, v]+= )?([a-z_0-9]+)(?![\w(:]| =| ->| cold)", re.M)


def opcodes(folder: Path) -> Counter[str]:
    found = Counter(
        op for path in folder.glob("*.clif") for op in INSTRUCTION.findall(path.read_text())
    )
    return Counter({op: count for op, count in found.items() if not op.endswith("const")})


def main(corpus: Path, flags: list[str]) -> None:
    totals = [Counter[str]() for _ in range(3)]
    seconds = 0.0
    print("| Module | Input | Cranelift | egopt | Ratio |\n|---|---|---|---|---|")

    def row(name: str, counts: list[int]) -> None:
        print(f"| {name} | {' | '.join(f'{n:,}' for n in counts)} | {counts[2] / counts[1]:.3f} |")

    for source in sorted(corpus.glob("*/O0")):
        with tempfile.TemporaryDirectory() as output:
            started = time.perf_counter()
            command = [sys.executable, "-m", "egopt", "optimize", source, output, "--quiet", *flags]
            subprocess.run(command, check=True)
            seconds += time.perf_counter() - started
            found = [opcodes(folder) for folder in (source, source.with_name("O2"), Path(output))]
        row(source.parent.name, [counts.total() for counts in found])
        totals = [total + counts for total, counts in zip(totals, found)]
    row("All", [total.total() for total in totals])
    row("All, without jumps", [total.total() - total["jump"] for total in totals])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{totals[0].total() / seconds:,.0f} input instructions a second; {seconds:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss >> 10} MB a process"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
