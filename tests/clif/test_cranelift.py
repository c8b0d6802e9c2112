"""Cranelift's own file tests."""

import json
import subprocess
import sys
from pathlib import Path

from outside_data import outside

import egopt


def test_run_lines_give_their_values_before_and_after():
    script = Path(__file__).parents[2] / "scripts/clif_runtests.py"
    command = [sys.executable, script, outside("clif/filetests/runtests")]
    totals = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert totals["wrong"] == 0
    assert totals["right"] > 0.8 * totals["lines"]


def test_egraph_tests_optimize_and_agree():
    for path in sorted(outside("clif/filetests/egraph").glob("*.clif")):
        assert not egopt.optimize(path, check=True).report["warnings"], path
