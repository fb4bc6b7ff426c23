"""Past a limit the data layer refuses before it allocates: each case has 1 GiB of address space to spare."""

import json
import subprocess
import sys

import pytest

CASES = {
    "users is 2,147,483,648": "read(sparse.coo_array(([1], ([0], [0])), (2**31, 5)))",
    "items is 3,000,000,000": "read(sparse.csr_array(([1], ([0], [0])), (5, 3 * 10**9)))",
    "items is 16,000,001": "read(sparse.coo_array(([1], ([0], [0])), (2**31 - 1, 16_000_001)))",
    "users is 5,000,000,000": "for_implicit(sparse.coo_array(([1], ([0], [0])), (5 * 10**9, 5)))",
    "users is 3,000,000,000": "arrays([0], [0], user_ids=range(3 * 10**9))",
    "items is 2,000,000,000": "arrays([0], [0], item_ids=range(2 * 10**9))",
    "items is 16,000,002": "arrays((rows := np.arange(16_000_002, dtype='i4')) % 99, rows)",
    "users is 4,000,000,000": "cf.generate(users=4 * 10**9)",
    "items is 4,000,000,000": "cf.generate(items=4 * 10**9)",
    "allow 1 to 1,000,000 ratings": "cf.generate(1, 16_000_000, 10**10)",
    "history is 1,000,001": "read({'user': np.zeros(10**6 + 1, int), 'item': np.arange(10**6 + 1)})",
    "ID length is 1,000,000": "read({'user': ['u' * 10**6, *map(str, range(9999))], 'item': [1] * 10**4})",
    "ID length is 999,999": "arrays(['u'], [1]).user_rows(['u' * 999_999, *map(str, range(9999))])",
    "longer than the limit of 2,000,000": "read(one_line)",
}
SCRIPT = """
import json, os, resource, sys
import numpy as np, pyarrow as pa
from scipy import sparse
import cfrec_fast as cf
from cfrec_fast.adapters.implicit import as_interactions as for_implicit
read, arrays, one_line = cf.read_interactions, cf.Interactions.from_arrays, sys.argv[2]
read({'user': ['a'], 'item': [1]})
size = int(open('/proc/self/statm').read().split()[0]) * os.sysconf('SC_PAGE_SIZE') + 2**30
resource.setrlimit(resource.RLIMIT_AS, (size, size))
for case in json.loads(sys.argv[1]):
    try:
        print(eval(case))
    except Exception as error:
        print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_every_limit_is_refused_in_little_memory(tmp_path):
    with (tmp_path / "line").open("wb") as file:
        file.truncate(2**32)
    command = [sys.executable, "-c", SCRIPT, json.dumps(list(CASES.values())), tmp_path / "line"]
    answers = subprocess.check_output(command, text=True, timeout=60).splitlines()
    for message, answer in zip(CASES, answers, strict=True):
        assert answer.startswith("InputError") and message in answer
