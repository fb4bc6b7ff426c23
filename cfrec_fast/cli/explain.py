from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import AsJson, Candidates, Claim, Device, Scheduler, ShardSize, Titles
from cfrec_fast.cli.outputs import check_output, is_folder, print_results
from cfrec_fast.cli.startup import load_libraries
from cfrec_fast.errors import InputError

if TYPE_CHECKING:
    from cfrec_fast.models.base import Model

QUESTION, SEARCH = "The question", "The search"


def _asks(help: str, metavar: str) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel=QUESTION)


def _tunes(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel=SEARCH)


def explain(
    context: Context,
    source: Annotated[
        Path,
        Argument(metavar="MODEL|RATINGS", help="A model file, or ratings to train the default model on."),
    ],
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .parquet, .csv or .jsonl file; or a folder of shards, which can be resumed.",
        ),
    ] = None,
    items: Titles = None,
    user: Annotated[list[str] | None, _asks("Whom to explain. By default, everyone.", "USERS")] = None,
    item: Annotated[str | None, _asks("Why is this item in the top N?", "ITEM")] = None,
    top_n: Annotated[int | None, _asks("The N of that question.", "N")] = None,
    target: Annotated[str | None, _asks("Why is this item not first?", "ITEM")] = None,
    histories: Annotated[Path | None, _asks("Interactions of new users, or newer ones.", "FILE")] = None,
    removable: Annotated[list[str] | None, _asks("Only these items may be named.", "ITEMS")] = None,
    min_rating: Annotated[float | None, _asks("Name only liked items: rated at least this.", "R")] = None,
    candidates: Candidates = None,
    claim: Claim = None,
    method: Annotated[str, _tunes("refit, or one of the paper's: accent, fia or db-fm.")] = "refit",
    k: Annotated[int, _tunes("The replacement is one of the top K.", "-k", "--k")] = 5,
    max_size: Annotated[int | None, _tunes("The largest set; for refit, 50 by default.")] = None,
    confidence: Annotated[float, _tunes("The chance of holding that a found set must reach.")] = 0.9,
    margin: Annotated[float, _tunes("A factor on the lead that this takes.")] = 1.0,
    influence: Annotated[str | None, _tunes("Another estimate, such as pair, user or data.")] = None,
    search: Annotated[str | None, _tunes("Another search than the method's: greedy or iterative.")] = None,
    steps: Annotated[int | None, _tunes("T2: how long data-based influence trains on.")] = None,
    certify: Annotated[bool, _tunes("Check each set by retraining, and repair it.", "--certify")] = False,
    device: Device = "auto",
    scheduler: Scheduler = None,
    shard_size: ShardSize = None,
    as_json: AsJson = False,
) -> None:
    """Tell which of a user's interactions are behind a recommendation.

    USERS and ITEMS are IDs with commas between, or a file of IDs. An item can also be named by its title,
    or a part of it.
    """
    if context.args and not user:
        raise InputError(f"Unexpected argument {context.args[0]!r}. Name users with --user.")
    users = [*(user or ()), *context.args]  # --user 1 2 3
    to_folder = output is not None and is_folder(output)
    if output is not None:
        inputs = source, items, histories, *users, *(removable or ()), *(candidates or ())
        check_output(Path(output), *inputs, directory=to_folder)

    load_libraries()
    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import item_list, one_item, removable_items, user_list
    from cfrec_fast.cli.inputs import read_histories, read_ratings
    from cfrec_fast.cli.train import default_model, fit, new_model
    from cfrec_fast.cluster import connect
    from cfrec_fast.results.writing import format_of

    if output is not None and not to_folder:
        format_of(output)

    with connect(scheduler) as client:
        model = _load(source, items) if _is_model(source) else None
        data = model.data if model else read_ratings(source, items=items)
        folded = read_histories(histories, data)
        question: dict[str, Any] = {
            "users": user_list((data if folded is None else folded).user_ids, users, strangers=True)
            if users
            else None,
            "item": None if item is None else one_item(data, item),
            "top_n": top_n,
            "target": None if target is None else one_item(data, target),
            "histories": folded,
            "removable": removable_items(data, removable, min_rating),
            "candidates": item_list(data, candidates) if candidates else None,
            "certify": certify,
        }
        model = model or fit(new_model(default_model(data.kind), {}), data, device)
        settings: dict[str, Any] = {
            "claim": claim,
            "k": k,
            "max_size": max_size,
            "confidence": confidence,
            "margin": margin,
            "influence": influence,
            "search": search,
            "steps": steps,
        }
        explainer = cf.Explainer(model, method, device=device, **settings)
        start = time.perf_counter()
        if output is not None and to_folder:
            summary = cf.explain_to(explainer, output, client=client, shard_size=shard_size, **question)
            terminal.say(f"{summary} Wrote {output} in {time.perf_counter() - start:.1f} s.")
            return
        if client is None:
            why = explainer.explain(**question)
        else:
            why = cf.explain_in_shards(explainer, client=client, shard_size=shard_size, **question)
    if output is None:
        print_results(why, as_json, everyone=not users)
    else:
        why.write(output)
        terminal.say(f"{why.summary()} Wrote {output} in {time.perf_counter() - start:.1f} s.")


def _is_model(path: Path) -> bool:
    """By its name, or by how safetensors files start: the length of a JSON header, then the header."""
    from cfrec_fast.data.readers.decoding import head

    start = b""
    with suppress(OSError):
        start = head(path, 9) if path.is_file() else b""  # A pipe can be read only once.
    return path.suffix in (".safetensors", ".cfrec") or start[4:] == b"\0\0\0\0{"


def _load(path: Path, titles: Path | None) -> Model:
    from cfrec_fast.adapters.file import load
    from cfrec_fast.data.readers.interactions import read_interactions

    model = load(path)
    if titles is None:
        return model
    return model.adopt(read_interactions(model.data, items=titles), model.weights)
