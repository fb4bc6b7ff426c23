from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import (
    AsJson,
    Candidates,
    Claim,
    Device,
    Histories,
    ModelPath,
    Scheduler,
    ShardSize,
)
from cfrec_fast.cli.outputs import SHOWN_OF_ALL, check_output, is_folder, print_results
from cfrec_fast.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from cfrec_fast.models.base import Model


def recommend(
    model_path: ModelPath,
    user: Annotated[list[str] | None, Option(metavar="USERS", help="Whose lists. By default, all.")] = None,
    n: Annotated[int, Option("-n", "--n", help="The length of each list.")] = 10,
    reasons: Annotated[
        str | None, Option(metavar="SIZE", help="Name this many interactions for each item; all orders them.")
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="OUT", help="A .parquet, .csv or .jsonl file; for reasons, or a folder."
        ),
    ] = None,
    candidates: Candidates = None,
    histories: Histories = None,
    removable: Annotated[list[str] | None, Option(metavar="ITEMS", help="Only these may be named.")] = None,
    min_rating: Annotated[
        float | None, Option(metavar="R", help="Name only items rated at least this.")
    ] = None,
    claim: Claim = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
    shard_size: ShardSize = None,
    as_json: AsJson = False,
) -> None:
    """Show each user's list, and with --reasons what does most for each item of it.

    USERS and ITEMS are IDs with commas between, or a file of IDs.
    """
    to_folder = output is not None and is_folder(output)
    if reasons is None and (
        to_folder or any(each is not None for each in (removable, min_rating, claim, scheduler, shard_size))
    ):
        raise InputError(
            "A folder, --removable, --min-rating, --claim, --scheduler and --shard-size need --reasons."
        )
    if reasons not in (None, "all") and not (str(reasons).isdecimal() and int(str(reasons)) > 0):
        raise InputError(f"--reasons takes a number above 0, or all, not {reasons!r}.")
    if output is not None:
        inputs = model_path, histories, *(user or ()), *(removable or ()), *(candidates or ())
        check_output(Path(output), *inputs, directory=to_folder)

    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import item_list, removable_items, user_list
    from cfrec_fast.cli.inputs import read_histories
    from cfrec_fast.cluster import connect
    from cfrec_fast.results.writing import format_of

    if output is not None and not to_folder:
        format_of(output)
    model = cf.load(model_path)
    folded = read_histories(histories, model.data)
    known = (model.data if folded is None else folded).user_ids
    question: dict[str, Any] = {
        "users": user_list(known, user, strangers=reasons is not None) if user else known,
        "n": n,
        "candidates": item_list(model.data, candidates) if candidates else None,
        "histories": folded,
    }
    # A terminal would show only the first of everyone.
    briefly = not (user or output or as_json) and terminal.is_interactive() and len(known) > 1
    if briefly:
        question["users"] = known[: max(1, SHOWN_OF_ALL // max(n, 1))]
    start = time.perf_counter()
    if reasons is None:
        _put_lists(_lists(model, question), output, as_json)
        summary = None
    else:
        question["size"] = None if reasons == "all" else int(reasons)
        question["removable"] = removable_items(model.data, removable, min_rating)
        explainer = cf.Explainer(model, claim=claim, device=device)
        with connect(scheduler) as client:
            summary = _put_reasons(explainer, question, output, as_json, client=client, shard_size=shard_size)
    if output is not None:
        terminal.say(f"{summary or ''} Wrote {output} in {time.perf_counter() - start:.1f} s.".lstrip())
    if briefly:
        terminal.say(f"There are {len(known):,} users: choose with --user, or keep all with -o lists.csv.")


def _put_reasons(
    explainer: Any, question: dict[str, Any], output: str | None, as_json: bool, **job: Any
) -> object:
    import cfrec_fast as cf

    if output is not None and is_folder(output):
        return cf.reasons_to(explainer, output, **job, **question)
    lines = (
        cf.reasons_in_shards(explainer, **job, **question) if job["client"] else explainer.reasons(**question)
    )
    if output is None:
        print_results(lines, as_json, everyone=False)
    else:
        lines.write(output)
    return lines.summary()


def _lists(model: Model, question: dict[str, Any]) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    from cfrec_fast.results.narrator import Narrator

    items, scores = model.recommend(**question)
    owners, places = np.nonzero(scores > -np.inf)
    ids = pa.array(items[owners, places].astype(model.data.item_ids.dtype))
    columns = {
        "user": question["users"][owners],
        "item": ids,
        "rank": places + 1,
        "score": scores[owners, places],
    }
    return pa.table(columns | {"name": Narrator(model.data).names(ids)})


def _put_lists(table: pa.Table, output: str | None, as_json: bool) -> None:
    from cfrec_fast.results.writing import json_lines, write_table

    if output is not None:
        write_table(table.drop_columns("name"), output, {})
    elif as_json:
        sys.stdout.writelines(json_lines(table.drop_columns("name")))
    else:
        rows = (row for batch in table.to_batches(1024) for row in batch.to_pylist())
        terminal.show("User {user}, number {rank}: {name}, score {score:.3f}".format(**row) for row in rows)
