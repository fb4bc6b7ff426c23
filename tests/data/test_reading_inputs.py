"""The files of `inputs/`, whose `expected.json` gives each right result."""

import json
from pathlib import Path

import numpy as np
import pytest

from cfrec_fast import read_interactions
from cfrec_fast.errors import InputError

INPUTS = Path(__file__).with_name("inputs")
CASES = {
    name: (folder / name, case)
    for folder in (INPUTS, INPUTS / "more")
    for name, case in json.loads((folder / "expected.json").read_text()).items()
}
# `expected.json` describes the messages. These are their words.
ERRORS = {
    "word-rating.csv": "line 3, column 'rating': 'good'",
    "rounded-ids.csv": "line 2, column 'user'.*rounded by a spreadsheet",
    "unclear-columns.csv": "'a', 'b', 'c', 'd'.*user=",
    "header-only.csv": "holds no interactions",
    "late-long.csv": "line 2102 has 4 fields, not 3",
    "late-underscore.csv": "line 2102.*'4_5' is not a number",
    "blocks-by-item.txt": "line 1, .*'1:' starts a block",
    "session-clicks.dat": "column 1 holds times.*item=.*timestamp=",
    "event-kinds.csv": "rating=False",
    "titles-commas.txt": "line 2 has 5 fields",
    "genres-only.csv": "no column of titles.*'movieId', 'genres'",
}
NOTES = {
    "rated-twice.csv": "1 repeated pair; the latest is kept",
    "clicks.csv": "no rating column, so events are counted",
    "missing-rating.csv": "1 row without a rating left out, first on line 3",
    "late-short.csv": "1 row without a rating left out, first on line 2102",
    "late-header.csv": "1 row repeating the header left out, first on line 2102",
    "unrated-minus-one.csv": "'-1' lies apart",
    "item-first.csv": "column 0 for the user, column 1 for the item",
    "returns.csv": "netted as returns; 2 pairs that end at 0 or below left out",
    "total-row.csv": "the only one that is not a number",
    "two-spellings.csv": "differ only in their Unicode form",
}


@pytest.mark.parametrize("name", CASES)
def test_gives_the_stated_result(name, caplog):
    path, case = CASES[name]
    case = CASES[case["same_as"]][1] if "same_as" in case else case
    source, items = (INPUTS / "clean.csv", path) if "items_for" in case or "use" in case else (path, None)
    if "error" in case or name in ERRORS:
        assert "error" in case or "or_error" in case
        with pytest.raises(InputError, match=f"{name}.*{ERRORS[name]}"):
            read_interactions(source, items=items)
        return
    data = read_interactions(source, items=items)
    rows = [tuple(row.values()) for row in data.to_arrow().to_pylist()]
    assert "rows" not in case or rows == sorted((u, i, np.float32(r)) for u, i, r in case["rows"])
    assert len(rows) == case.get("count", len(rows))
    assert set(map(tuple, case.get("has", []))) <= set(rows)
    assert {item: data.title(item) for item in case.get("titles", [])} == case.get("titles", {})
    assert (NOTES[name] if "note" in case else NOTES.get(name, "")) in caplog.text
