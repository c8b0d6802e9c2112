"""Make egopt/formats/spirv/grammar.json from the Khronos grammar.

    python scripts/spirv_grammar.py /usr/include/spirv/unified1

The folder comes with SPIRV-Headers. Only what egopt needs is kept: the operands of each opcode,
those that enumerants bring with them, and the values of a few enumerations.
"""

import json
import sys
from pathlib import Path

TARGET = Path(__file__).parents[1] / "egopt/formats/spirv/grammar.json"
NAMED = (
    "Capability Decoration ExecutionMode ExecutionModel MemoryAccess SelectionControl StorageClass"
)


def compact(folder: Path) -> dict:
    core = json.loads((folder / "spirv.core.grammar.json").read_text())
    glsl = json.loads((folder / "extinst.glsl.std.450.grammar.json").read_text())
    kinds = {kind["kind"]: kind for kind in core["operand_kinds"]}

    def spelled(operands: list[dict]) -> str:
        return " ".join(operand["kind"] + operand.get("quantifier", "") for operand in operands)

    def number(enumerant: dict) -> int:
        return int(str(enumerant["value"]), 0)

    version = "{major_version}.{minor_version} revision {revision}".format(**core)
    return {
        "source": {"derived from": f"the SPIR-V grammar {version}", "notice": core["copyright"]},
        "instructions": {
            entry["opcode"]: [
                entry["opname"][2:],
                entry["class"],
                spelled(entry.get("operands", [])),
            ]
            for entry in core["instructions"]
        },
        "masks": {
            name: {number(e): spelled(e.get("parameters", [])) for e in kind["enumerants"]}
            for name, kind in kinds.items()
            if kind["category"] == "BitEnum" and any("parameters" in e for e in kind["enumerants"])
        },
        "enumerants": {
            name: {e["enumerant"]: number(e) for e in kinds[name]["enumerants"]}
            for name in NAMED.split()
        },
        "GLSL.std.450": {
            entry["opcode"]: [entry["opname"], len(entry["operands"])]
            for entry in glsl["instructions"]
        },
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sections = [
        f'"{name}": {{\n'
        + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in section.items())
        + "\n}"
        for name, section in compact(Path(sys.argv[1])).items()
    ]
    TARGET.write_text("{\n" + ",\n".join(sections) + "\n}\n")
