from pathlib import Path

import pytest
from egraph_commands import write_corpus


@pytest.fixture
def workplace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The current folder, with a corpus of four files. `rivals` can be imported anywhere."""
    here = str(Path(__file__).parent)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setenv("PYTHONPATH", here, prepend=":")
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "corpus", 4)
    return tmp_path
