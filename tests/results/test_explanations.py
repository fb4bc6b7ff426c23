import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from cfrec_fast import Explanation, Explanations, Interactions, read_explanations
from cfrec_fast.errors import InputError

TITLES = {1: "Alien", 2: "Brazil", 3: "Casablanca", 4: "Dune", 5: "Eraserhead"}


def data(kind="ratings", values=(5, 3.5, 1), titles=TITLES):
    return Interactions.from_arrays(
        [7] * 3, [1, 2, 5], values, kind=kind, titles=titles, item_ids=range(1, 7)
    )


def one(data=None, **fields):
    row = {"user": 7, "item": 3, "removed": [1, 2], "replacement": 4, **fields}
    return read_explanations([row], data=data)[0]


def numbered(count, **options):
    rows = [{"user": user, "item": 3, "removed": [1] * (user % 3), "replacement": 4} for user in range(count)]
    return Explanations(read_explanations(rows).table, **options)


def test_columns_take_one_form_whatever_types_they_came_in():
    table = pa.table(
        {
            "status": pa.array(["found", "none"]).dictionary_encode(),
            "user": pa.array(["a", "b"], pa.large_string()),
            "item": pa.array([3, 3], pa.int32()),
            "removed": pa.array([[1, 2], []], pa.large_list(pa.int32())),
            "replacement": [4, None],
            "margin": [0.25, np.nan],
        }
    )
    why = Explanations(table)
    assert list(why) == [
        Explanation("a", 3, [1, 2], 4, 0.25, "found"),
        Explanation("b", 3, [], None, None, "none", cause="not_found"),
    ]
    assert why.to_arrow().column_names[:6] == ["user", "item", "removed", "replacement", "margin", "status"]
    assert why == Explanations(table)


def test_indexing_is_a_sequences():
    why = numbered(5, settings={"k": 5}, candidates=[3, 4])
    assert (why[0].user, why[-1].user, why[np.int64(2)].user) == (0, 4, 2)
    for index, users in [
        (slice(3, 0, -2), [3, 1]),
        ([4, 4, 0], [4, 4, 0]),
        (why.sizes == 1, [1, 4]),
        ([], []),
    ]:
        assert [each.user for each in why[index]] == users
    assert why[1:].settings == {"k": 5}
    assert why[1:].candidates.tolist() == [3, 4]
    with pytest.raises(IndexError):
        why[5]


def test_joining_keeps_optional_columns_and_shared_settings():
    first = numbered(2, settings={"k": 5, "method": "refit"})
    second = read_explanations([{"user": 9, "item": 3, "removed": [1], "replacement": 4, "top_n": 10}])
    second.settings = {"k": 5, "method": "fia"}
    both = first + second
    assert [(why.user, why.top_n) for why in both] == [(0, None), (1, None), (9, 10)]
    assert both.settings == {"k": 5}


def restricted(count, candidates):
    table = numbered(count).table.append_column("restricted", [[True] * count])
    return Explanations(table, candidates=candidates)


def test_joining_keeps_each_rows_candidates():
    both = restricted(1, [3, 4]) + restricted(2, [3, 5]) + numbered(1)
    assert both.candidates.tolist() == [3, 5]
    assert [why.candidates for why in both] == [[3, 4], None, None, None]
    assert [why.restricted for why in both] == [True, True, True, None]


def test_rows_without_a_claim_get_the_one_that_they_made():
    assert (one().claim, one().question, one().cause, one().smallest) == ("retrained", "first", None, False)
    assert one(history=[1, 2], history_values=[5, 5]).claim == "rescored"
    assert (one(top_n=10).question, one(target=4).question) == ("top_n", "why_not")


def test_joining_refuses_what_would_be_judged_wrongly():
    with pytest.raises(InputError, match="lost their candidates"):
        restricted(1, [3, 4]) + restricted(1, None)
    with pytest.raises(InputError, match="numbers and text"):
        numbered(1) + read_explanations([{"user": "x", "item": 3, "removed": [], "replacement": None}])


def test_pandas_keeps_long_ids_beside_a_gap():
    pytest.importorskip("pandas")
    rows = [{"user": 1, "item": 3, "removed": removed, "replacement": 2**62 + 1} for removed in ([1], [])]
    why = read_explanations(rows)
    assert why.to_pandas()["replacement"][0] == 2**62 + 1
    assert read_explanations(why.to_pandas()) == why


BECAUSE = 'because you rated "Alien" (5) and "Brazil" (3.5). Without them: "Dune"'
NO_SET = "No set of your ratings within the limits changes that."


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        ({}, f'Recommended "Casablanca" {BECAUSE}.'),
        ({"status": "weak"}, f'Recommended "Casablanca" {BECAUSE} (a close call).'),
        ({"certified": True}, f'Recommended "Casablanca" {BECAUSE} (confirmed by retraining).'),
        ({"certified": False}, f'Recommended "Casablanca" {BECAUSE} (not confirmed by retraining).'),
        ({"top_n": 10}, f'Recommended "Casablanca" in your top 10 {BECAUSE} takes its place.'),
        ({"target": 4}, f'Recommended "Casablanca" rather than "Dune" {BECAUSE}.'),
        ({"target": 4, "removed": []}, f'Recommended "Casablanca" rather than "Dune". {NO_SET}'),
        ({"target": 3, "removed": []}, 'Recommended "Casablanca": it is first already.'),
        ({"removed": []}, f'Recommended "Casablanca". {NO_SET}'),
        (
            {"removed": [], "status": "no_history"},
            'Recommended "Casablanca". You have no ratings that could explain it.',
        ),
        (
            {"removed": [], "item": None, "status": "no_candidates"},
            "There are too few items left to recommend, so there is nothing to explain.",
        ),
        (
            {"removed": [], "target": 1, "status": "no_candidates"},
            'You cannot get "Alien": you have had it, or it is no candidate.',
        ),
        (
            {"removed": [], "status": "failed"},
            'Recommended "Casablanca". The search for an explanation failed numerically.',
        ),
        (
            {"user": 99, "removed": [6], "history": [2, 6], "history_values": [1, 4]},
            'Recommended "Casablanca" because you rated item 6 (4). Without it: "Dune".',
        ),
    ],
)
def test_sentences(fields, sentence):
    assert str(one(data(), **fields)) == sentence


def test_the_verb_follows_the_data():
    played = one(data("counts", (1200, 1, 1)), removed=[1, 2, 5])
    assert 'you played "Alien" (1,200 times), "Brazil" (once) and "Eraserhead" (once).' in str(played)
    assert 'you clicked "Alien" and "Brazil".' in str(one(data("counts", (1, 1, 1))))
    assert str(one()) == "Recommended item 3 because you had item 1 and item 2. Without them: item 4."


def test_an_outline_gives_a_long_set_a_line_for_each_member():
    why = read_explanations([{"user": 7, "item": 3, "removed": [1, 2, 5], "replacement": 4}], data=data())
    assert list(why.lines(outline=True)) == [
        'User 7: Recommended "Casablanca" because you rated',
        '    "Alien" (5)',
        '    "Brazil" (3.5)',
        '    "Eraserhead" (1)',
        '  Without them: "Dune".',
    ]


def test_titles_stay_text_in_terminals_and_notebooks():
    why = one(data(titles={3: "\x1b[2J\u202e<script>alert(1)</script>\n"}))
    assert r"\x1b[2J\u202e<script>alert(1)</script>\n" in str(why)
    assert "<script>" not in why._repr_html_()
    assert "&lt;script&gt;" in why._repr_html_()


def test_a_long_sequence_prints_briefly():
    why = numbered(3000)
    assert repr(why).splitlines()[0] == "3,000 explanations: 2,000 found, 1,000 none. Mean set size 1.5."
    assert len(repr(why).splitlines()) == 12
    assert why._repr_html_().count("<tr>") == 11


def test_results_are_read_without_torch():
    script = "import sys, cfrec_fast.results.reading; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
