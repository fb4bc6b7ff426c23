import pickle
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from cfrec_fast import Explanation, Explanations, Interactions, read_explanations
from cfrec_fast.errors import InputError
from cfrec_fast.results.wording import CAUSES

ROW = {"user": 7, "item": 3, "removed": [1, 2], "replacement": 4}
TITLES = {1: "Alien", 2: "Brazil", 3: "Casablanca", 4: "Dune", 5: "Eraserhead"}


def data(kind="ratings", values=(5, 3.5, 1), titles=TITLES):
    return Interactions.from_arrays(
        [7] * 3, [1, 2, 5], values, kind=kind, titles=titles, item_ids=range(1, 7)
    )


def one(data=None, **fields):
    return read_explanations([{**ROW, **fields}], data=data)[0]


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


BECAUSE = 'because you rated "Alien" (5) and "Brazil" (3.5).'
RETRAINED = 'Retrained without them, the model would recommend "Dune" instead'
RESCORED = 'Remove them from your history and you get "Dune" instead'
PLAIN = f'Recommended "Casablanca" {BECAUSE} {RETRAINED}'
ONE = 'Retrained without it, the model would recommend "Dune" instead.'
NO_SET = "No set of your ratings was found to change that. " + CAUSES["not_found"].advice
SENTENCES = [
    ({}, f"{PLAIN}."),
    ({"status": "weak"}, f"{PLAIN} (a close call)."),
    ({"confidence": 0.9999}, f"{PLAIN} (99% sure)."),
    ({"confidence": 0.58, "status": "weak"}, f"{PLAIN} (only 58% sure)."),
    ({"confidence": 1}, f"{PLAIN} (by an exact formula)."),
    ({"certified": True}, f"{PLAIN} (confirmed by retraining)."),
    ({"certified": False}, f"{PLAIN} (not confirmed by retraining)."),
    ({"smallest": True}, f"{PLAIN}. No smaller set does that."),
    (
        {"resurfaces": True},
        f"{PLAIN}. One of them would itself be recommended once removed, unless filtered out.",
    ),
    (
        {"claim": "rescored", "confidence": 1},
        f'Recommended "Casablanca" {BECAUSE} {RESCORED} (confirmed by the model).',
    ),
    ({"top_n": 10}, f'Recommended "Casablanca" in your top 10 {BECAUSE} {RETRAINED}.'),
    ({"target": 4}, f'Recommended "Casablanca" rather than "Dune" {BECAUSE} {RETRAINED}.'),
    ({"rival_share": 0.8}, f'Recommended "Casablanca" rather than "Dune" {BECAUSE} {RETRAINED}.'),
    (
        {"removed": [5]},
        f'Recommended "Casablanca" rather than "Dune" because you disliked "Eraserhead" (1). {ONE}',
    ),
    (
        {"removed": [5], "rival_share": 0.1},
        f'Recommended "Casablanca" because you disliked "Eraserhead" (1). {ONE}',
    ),
    (
        {"removed": [5, 1, 2, 6, 7, 8]},
        f'Recommended "Casablanca" because you rated "Eraserhead" (1), "Alien" (5), "Brazil" (3.5) '
        f"and 3 more. {RETRAINED}.",
    ),
    ({"target": 4, "removed": []}, f'Recommended "Casablanca" rather than "Dune". {NO_SET}'),
    (
        {"target": 3, "removed": []},
        'Recommended "Casablanca": it is first already. Leave out target to ask why.',
    ),
    ({"removed": []}, f'Recommended "Casablanca". {NO_SET}'),
    (
        {"removed": [], "cause": "size_limit", "max_size": 3},
        'Recommended "Casablanca". No set of at most 3 of your ratings was found to change that. '
        "Raise max_size.",
    ),
    (
        {"removed": [], "status": "no_history"},
        'Recommended "Casablanca". You have too few ratings to explain that. Only a longer history can help.',
    ),
    (
        {"removed": [], "cause": "not_in_list", "top_n": 10, "rank": 15},
        'Your top 10 does not hold "Casablanca": it is number 15. Raise top_n, or ask why not with target.',
    ),
    (
        {"removed": [], "target": 1, "status": "no_candidates"},
        'You cannot get "Alien": you have had it, or it is no candidate. Choose another target.',
    ),
    (
        {"user": 99, "removed": [6, 2], "history": [2, 6], "history_values": [1, 4]},
        f'Recommended "Casablanca" because you rated item 6 (4) and "Brazil" (1). {RESCORED}.',
    ),
]


@pytest.mark.parametrize(("fields", "sentence"), SENTENCES)
def test_sentences(fields, sentence):
    assert str(one(data(), **fields)) == sentence


def test_sentences_in_bulk_are_the_single_ones():
    order = np.random.default_rng(0).integers(len(SENTENCES), size=9000)
    why = read_explanations([{**ROW, **fields} for fields, _ in SENTENCES], data=data())[order]
    assert why.sentences().to_pylist() == list(map(str, why)) == [SENTENCES[at][1] for at in order]


@pytest.mark.parametrize("kind", ["ratings", "counts", None])
@pytest.mark.parametrize("as_id", [int, "{{}}\x1b{}".format])
def test_a_single_sentence_is_the_bulk_one_for_random_rows(kind, as_id):
    random, items = np.random.default_rng(0), [as_id(item) for item in range(12)]
    titles = dict(zip(items, ["{item}", "é" * 100, "é" * 101, "", "a\nb", "{", "Plain"], strict=False))
    users, values = [as_id(1)] * 9 + [as_id(2)], random.integers(1, 6, 10)
    known = kind and Interactions.from_arrays(users, items[:10], values, titles=titles, kind=kind)
    rows = []
    for _ in range(200):
        item, replacement, *removed = (items[at] for at in random.permutation(12)[: random.integers(2, 9)])
        row = {"user": as_id(random.integers(3)), "item": item, "removed": removed}
        row |= {"replacement": replacement, "confidence": random.integers(101) / 100}
        row["rival_share"] = random.choice([None, 0.2, 0.5, 0.9])
        row["history"], row["history_values"] = (
            (None, None) if random.random() < 0.7 else (items, [1, 4.1] * 6)
        )
        rows.append(row)
    why = read_explanations(rows, data=known)
    assert [str(why[at]) for at in range(len(why))] == why.sentences().to_pylist()


def test_each_cause_has_its_own_advice():
    said = [str(one(data(), removed=[], cause=cause, target=4, top_n=2)) for cause in CAUSES]
    assert all(text.endswith(cause.advice) for text, cause in zip(said, CAUSES.values(), strict=True))
    assert sum("max_size" in text for text in said) == 1
    assert 'claim="rescored"' in str(one(data(), status="weak", cause="trainer_noise"))


@pytest.mark.parametrize(
    ("values", "verb"),
    [
        ((2.5, 4, 5), "disliked"),
        ((3, 4, 5), "rated"),
        ((4, 5, 5), "rated"),
        ((1, 1, 1), "rated"),
        ((-1, 1, 1), "disliked"),
    ],
)
def test_only_a_low_rating_is_a_dislike(values, verb):
    assert f"you {verb} " in str(one(data(values=values), removed=[1]))


def test_the_verb_follows_the_data():
    played = one(data("counts", (1200, 1, 1)), removed=[1, 2, 5])
    assert 'you played "Alien" (1,200 times), "Brazil" (once) and "Eraserhead" (once).' in str(played)
    assert 'you clicked "Alien" and "Brazil".' in str(one(data("counts", (1, 1, 1))))
    assert str(one()).startswith("Recommended item 3 because you had item 1 and item 2. ")
    assert str(Explanation(7, 3, [1, 2], 4, None, "found")) == str(one())


def test_a_pickle_holds_only_its_own_users():
    users = np.repeat([f"person-{n}" for n in range(500)], 2)
    known = Interactions.from_arrays(users, [1, 2] * 500, [5, 4] * 500, titles=TITLES, item_ids=range(1, 7))
    why = read_explanations([{**ROW, "user": user} for user in users[::2]], data=known)
    for part, own in ((why[3], {3}), (list(why)[4], {4}), (why[7:9], {7, 8})):
        pickled = pickle.dumps(part)
        assert {int(n) for n in re.findall(rb"person-(\d)", pickled)} == own
        assert b"Interactions" not in pickled and b"Eraserhead" not in pickled
        assert (pickle.loads(pickled), str(pickle.loads(pickled))) == (part, str(part))
    first, second = (pickle.loads(pickle.dumps(part)) for part in (why[:2], why[2:5]))
    assert list((first + second)[::-1].lines()) == list(why[4::-1].lines())


def test_an_outline_gives_a_long_set_a_line_for_each_member():
    why = read_explanations([{"user": 7, "item": 3, "removed": [1, 2, 5], "replacement": 4}], data=data())
    assert list(why.lines(outline=True)) == [
        'User 7: Recommended "Casablanca" because you rated',
        '    "Alien" (5)',
        '    "Brazil" (3.5)',
        '    "Eraserhead" (1)',
        f"  {RETRAINED}.",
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
