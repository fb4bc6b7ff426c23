import pytest

from cfrec_fast import read_interactions
from cfrec_fast.errors import InputError

RATINGS = [(1, 10, 4), (1, 20, 2)]
TITLES = ["Déjà Vu, Again", '"Odd" One']


def titles(items, ratings=RATINGS):
    data = read_interactions(ratings, items=items)
    return [data.title(item) for item in data.item_ids]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n10,"Déjà Vu, Again",A|B\n20,"""Odd"" One",C|D\n30,Unrated,E|F\n',
        'Name;Year;ID\nDéjà Vu, Again;1999;10\n"""Odd"" One";2001;20\n',
        ',item,title\n0,10.0,"Déjà Vu, Again"\n1,20.0,"""Odd"" One"\n',
        '10::Déjà Vu, Again::A|B\n20::"Odd" One::C\n',
        '10|Déjà Vu, Again|0|1\n20|"Odd" One|1|0\n',
        '10\t1999\tDéjà Vu, Again\n20\t2001\t"Odd" One\n',
        '{"business_id": 10, "name": "Déjà Vu, Again"}\n{"business_id": 20, "name": "\\"Odd\\" One"}\n',
    ],
)
def test_reads_files_of_titles(tmp_path, content, encoding):
    (tmp_path / "items").write_bytes(content.encode(encoding))
    assert titles(tmp_path / "items") == TITLES


def test_takes_titles_from_a_dict_a_table_or_the_ratings_themselves():
    assert titles({10: TITLES[0], "20": TITLES[1]}) == TITLES
    assert titles({"item": [20, 10], "title": TITLES[::-1]}) == TITLES
    assert titles(None, {"user": [1, 1], "item": [20, 10], "title": TITLES[::-1]}) == TITLES


def test_titles_beside_the_ratings_go_by_majority_in_any_order():
    rows = [(1, 10, "Tpyo"), (2, 10, "Typo"), (3, 10, "Typo"), (4, 10, None), (1, 20, "B"), (2, 20, "B")]
    for order in rows, rows[::-1]:
        assert titles(None, [dict(zip(("user", "item", "title"), row, strict=True)) for row in order]) == [
            "Typo",
            "B",
        ]


def test_of_two_columns_of_ids_the_name_decides_unless_it_fits_far_worse():
    assert titles({"id": [10, 20], "movie_id": [20, 10], "title": ["B", "A"]}) == ["A", "B"]
    with pytest.raises(InputError, match="two columns could be the ID"):
        titles({"id": [10, 20], "movie_id": [30, 7], "title": ["A", "B"]}, [*RATINGS, (1, 30, 3)])


def test_says_which_titles_are_missing_or_doubled(caplog):
    assert titles([(10, "A"), (10, "B"), (20, "C")], [*RATINGS, (1, 30, 3)]) == ["A", "C", "30"]
    assert "1 item with several titles" in caplog.text
    assert "no title for 1 item" in caplog.text


def test_a_list_of_categories_describes_the_ids():
    assert titles([(10, "Tea"), (10, "Cake"), (20, "Tea"), (20, "Soup")]) == [
        "10 (Tea, Cake)",
        "20 (Tea, Soup)",
    ]


def test_refuses_titles_of_other_items():
    with pytest.raises(InputError, match=r"none of the items.*\[7\].*\[10, 20\]"):
        titles({7: "Seven"})


@pytest.mark.parametrize(
    "content",
    [
        "userId,movieId,rating\n1,10,4\n1,20,2\n",
        "user,item,date\nana,10,2024-01-31\nana,20,2024-02-01\n",
        "10\t10\t4\t881250949\n10\t20\t2\t881250950\n",
    ],
)
def test_refuses_the_ratings_in_place_of_titles(tmp_path, content):
    (tmp_path / "ratings").write_text(content)
    with pytest.raises(InputError, match="no column of titles"):
        titles(tmp_path / "ratings")
