import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
LIBRARIES = {
    "implicit_als": "implicit",
    "implicit_bm25": "implicit",
    "ease": "torch",
    "item_item_weights": "torch",
    "recbole_ease": "recbole",
    "surprise_svd": "surprise",
    "recbole_bpr": "recbole",
    "recbole_sasrec": "recbole",
    "recbole_lightgcn": "recbole",
    "pyg_lightgcn": "torch_geometric",
    "autoencoder": "torch",
    "sequence_model": "torch",
    "torch_module": "torch",
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_example(name, tmp_path, monkeypatch, capsys):
    pytest.importorskip(LIBRARIES[name])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])  # RecBole reads the command line
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "0")  # so that RecBole's example leaves no trace
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    lines = capsys.readouterr().out.splitlines()
    *_, sentence, verdict = (line for line in lines if not line.startswith("Sets that hold, by"))
    assert sentence.startswith("Recommended ") and " because you " in sentence
    assert int(verdict.split()[0]) > 0 and "explanations hold" in verdict
