"""Files that released versions stored, each in a folder named after its commit, open whole."""

import json
from pathlib import Path

import numpy as np
import pytest

import cfrec_fast as cf

EXPECTED = {
    listing.parent / name: content
    for listing in sorted(Path(__file__).parent.glob("*/expected.json"))
    for name, content in json.loads(listing.read_text()).items()
}


def each(key):
    paths = [path for path, content in EXPECTED.items() if key in content]
    return pytest.mark.parametrize("path", paths, ids=[f"{path.parent.name}/{path.name}" for path in paths])


def test_every_file_has_its_expected_content():
    stored = {path for folder in {path.parent for path in EXPECTED} for path in folder.iterdir()}
    assert {path for path in stored if path.name != "expected.json"} == set(EXPECTED) != set()


@each("scores")
def test_a_model_recommends_and_explains_as_it_did(path, tmp_path):
    expected, model = EXPECTED[path], cf.load(path)
    assert len(model.data) == expected["interactions"]
    model.save(tmp_path / "again.safetensors")
    for opened in (model, cf.load(tmp_path / "again.safetensors")):
        items, scores = opened.recommend(expected["users"], 3)
        assert items.tolist() == expected["items"]
        np.testing.assert_allclose(scores, expected["scores"], atol=2e-5)
    why = cf.Explainer(model).explain(expected["users"])
    assert [each.item for each in why] == [items[0] for items in expected["items"]]


@each("rows")
def test_explanations_keep_their_rows(path):
    why = cf.read_explanations(path)
    rows = [[each.user, each.item, each.removed, each.replacement, each.status] for each in why]
    assert rows == EXPECTED[path]["rows"]
    assert [each.margin is not None for each in why] == [bool(row[2]) for row in rows]
