"""Collects each benchmark's rows into one closing table. A missed target fails its benchmark."""

import os
from pathlib import Path

import pytest

from measure import HEADER, SCALE, Row, Timed, finished

ROWS: list[Row] = []


@pytest.fixture
def report():
    """Adds a row to the table, and at once to the file CFREC_BENCH_TABLE, which so outlives a timeout."""

    def add(row: Row) -> None:
        ROWS.append(row)
        if path := os.environ.get("CFREC_BENCH_TABLE"):
            with Path(path).open("a", encoding="utf-8") as table:
                print(row if table.tell() else f"{HEADER}\n{row}", file=table)

    return add


@pytest.fixture
def ours(benchmark):
    """Times the package as `measure.timed` times a peer, through pytest-benchmark."""

    def run(work, rounds=3) -> Timed:
        result = benchmark.pedantic(finished, (work,), rounds=rounds)
        return Timed(benchmark.stats.stats.min, result)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    first = len(ROWS)
    result = yield
    if SCALE == 1 and (missed := [row for row in ROWS[first:] if not row.met]):
        pytest.fail("\n".join(f"missed: {row}" for row in missed), pytrace=False)
    return result


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.section("targets (a ratio of times is the peer's over ours)")
        terminalreporter.write_line("\n".join([HEADER, *map(str, ROWS)]))
