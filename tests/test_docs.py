"""The Python examples of the manual run, and print what it says.

The examples of a page run in order in one process, in a folder that holds `model.onnx` and
`graph.json`. A `text` block right after an example is its output.
"""

import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import egopt
from egopt.cli.demo import demo_model
from egopt.options import Options
from egopt.report import Report

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
END = "--- the end of an example ---\n"
RUNNER = f"""
import sys
for path in sys.argv[1:]:
    exec(compile(open(path, encoding="utf-8").read(), path, "exec"))
    print({END!r}, end="")
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("inputs"), demo_model()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    egopt.optimize(model).egraph.save(folder / "graph.json")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_run(page, inputs, tmp_path):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    assert len(examples) == page.read_text("utf-8").count("```python")
    paths = [tmp_path / f"example{at}.py" for at in range(len(examples))]
    for path, (code, _) in zip(paths, examples):
        path.write_text(code, "utf-8")
    command = [sys.executable, "-c", RUNNER, *paths]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for printed, (_, expected) in zip(done.stdout.split(END), examples):
        assert not expected or printed == expected


def test_every_public_name_option_and_report_key_is_described():
    text = (ROOT / "docs" / "python.md").read_text("utf-8")
    names = [*egopt.__all__, *(option.name for option in fields(Options)), *Report().as_dict()]
    assert [name for name in names if f"`{name}`" not in text] == []
