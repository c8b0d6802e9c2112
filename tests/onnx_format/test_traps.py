"""Models that other optimizers break, judged by the tools in ../shared if they are there."""

import importlib
from pathlib import Path

import onnx
import pytest

import egopt

TOOLS = Path(__file__).resolve().parents[3] / "shared" / "tools"

pytestmark = pytest.mark.skipif(
    not (TOOLS / "make_traps.py").exists(), reason="the traps in ../shared/tools are absent"
)


@pytest.fixture(scope="module")
def tools():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TOOLS)
        patch.setattr("sys.dont_write_bytecode", True)
        return importlib.import_module("make_traps"), importlib.import_module("onnx_oracle")


@pytest.mark.parametrize(
    ("options", "flags"), [({}, []), ({"math": "exact"}, ["exact"]), ({"opset": 23}, ["--opset"])]
)
def test_no_trap_is_broken(tools, tmp_path, options, flags):
    traps, oracle = tools
    source, target, faults = tmp_path / "in.onnx", tmp_path / "out.onnx", {}
    for name, build in traps.TRAPS.items():
        proto, feeds = build()
        onnx.save(proto, source)
        egopt.optimize(source, **options).save(target)
        if name == "custom_domain":  # It cannot be run.
            assert sum(bool(node.domain) for node in onnx.load(target).graph.node) == 2
        elif name != "signed_zero" or "exact" in flags:  # Only exact keeps the sign of a zero.
            faults[name] = oracle.fault(source, target, [feeds], flags)
    assert faults
    assert {name: fault for name, fault in faults.items() if fault} == {}
