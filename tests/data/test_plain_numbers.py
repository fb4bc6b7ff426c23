import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cfrec_fast.data.readers.plain_numbers import parse_plain_numbers

TYPES = {0: "VARCHAR", 2: "FLOAT", 3: "BIGINT"}
ROW = st.tuples(
    st.integers(0, 2**31 - 1).map(str),
    st.text("aé 1.", max_size=3),
    st.from_regex(r"[0-9]{1,7}(\.[0-9]{1,8})?", fullmatch=True),
    st.integers(0, 10**16 - 1).map(str),
)


def parse(folder, text):
    (folder / "numbers").write_bytes(f"a,b,c,d\n{text}".encode())
    columns = parse_plain_numbers(folder / "numbers", ",", 1, 4, TYPES)
    return columns and list(zip(*(column.to_pylist() for column in columns), strict=True))


@settings(derandomize=True, deadline=None)
@given(st.lists(ROW, min_size=1), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_agrees_with_python(tmp_path_factory, rows, newline, ended):
    text = newline.join(map(",".join, rows)) + newline * ended
    expected = [(int(user), np.float32(rating), int(time)) for user, _, rating, time in rows]
    assert parse(tmp_path_factory.getbasetemp(), text) == expected


def test_joins_the_pieces_of_a_long_file(tmp_path):
    text = "".join(f"{row},x,1,{row}\n" for row in range(200_000))
    assert parse(tmp_path, text) == [(row, 1, row) for row in range(200_000)]


def test_refuses_all_that_is_not_plain(tmp_path):
    for line in (
        "01,,1,1",
        "-1,,1,1",
        "2147483648,,1,1",
        "1.0,,1,1",
        '1,",1,1',
        "1,,,1",
        "1,,1",
        "1,,1,1,1",
        "",
    ):
        assert parse(tmp_path, f"1,,1,1\n{line}\n1,,1,1\n") is None
