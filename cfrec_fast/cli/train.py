from __future__ import annotations

import inspect
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from cfrec_fast import progress
from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import Device, Seed, Titles
from cfrec_fast.cli.outputs import check_output
from cfrec_fast.errors import InputError

if TYPE_CHECKING:
    from cfrec_fast.data.interactions import Interactions
    from cfrec_fast.models.base import Model


class TrainCommand(TyperCommand):
    """Asks for the kinds of model only when its own help is shown, since they import torch."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from cfrec_fast.models.file import MODELS

        option: Any = next(param for param in self.params if param.name == "model")
        option.help = f"One of {', '.join(MODELS)}. By default {default_model('ratings')} for ratings"
        option.help += f" and {default_model('counts')} for counts."
        super().format_help(ctx, formatter)


def _reads(help: str, metavar: str = "COLUMN") -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Where the file is ambiguous")


def train(
    ratings: Annotated[
        Path, Argument(metavar="RATINGS", help="Ratings, counts or clicks: CSV, TSV, Parquet or JSON Lines.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    model: Annotated[str | None, Option(metavar="KIND")] = None,
    items: Titles = None,
    item_features: Annotated[Path | None, Option(help="For fm: a file of item IDs and genres.")] = None,
    user_features: Annotated[Path | None, Option(help="For fm: a file of user IDs and attributes.")] = None,
    dim: Annotated[int | None, Option(help="The length of each user's and item's vector.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any other setting, such as hidden=32,16."),
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    user_column: Annotated[str | None, _reads("A name, or a position from 0.")] = None,
    item_column: Annotated[str | None, _reads("Likewise.")] = None,
    rating_column: Annotated[str | None, _reads("Likewise, or none to count events.")] = None,
    timestamp_column: Annotated[str | None, _reads("Likewise, or none to ignore times.")] = None,
    kind: Annotated[str | None, _reads("Whether the values are ratings or counts.", "KIND")] = None,
    decimal: Annotated[str | None, _reads("The decimal mark: . or ,", "MARK")] = None,
    time_format: Annotated[str | None, _reads("Such as %d/%m/%Y.", "FORMAT")] = None,
    layout: Annotated[str | None, _reads("rows, or lists for a line for each user.", "LAYOUT")] = None,
) -> None:
    """Train a model and save it. The file holds every user's history."""
    check_output(output, ratings, items, item_features, user_features)
    if (item_features or user_features) and (model or "").lower() != "fm":
        raise InputError("Only the factorization machine uses features. Add --model fm.")
    keywords = {"seed": seed, **({} if dim is None else {"dim": dim}), **dict(map(_setting, settings or ()))}
    chosen = None if model is None else new_model(model, keywords)

    columns = {
        "user": user_column,
        "item": item_column,
        "rating": rating_column,
        "timestamp": timestamp_column,
    }
    choices = {
        role: False if name == "none" and role in ("rating", "timestamp") else name
        for role, name in columns.items()
    }
    data = read(
        ratings, items=items, kind=kind, decimal=decimal, time_format=time_format, layout=layout, **choices
    )
    features = _features(data, item_features, user_features)
    fit(chosen or new_model(default_model(data.kind), keywords), data, device, **features).save(output)
    terminal.say(f"Wrote {output}.")


def default_model(kind_of_data: str) -> str:
    return "implicit-mf" if kind_of_data == "counts" else "mf"


def new_model(kind: str, keywords: dict[str, Any]) -> Model:
    from cfrec_fast.models.file import MODELS

    if (model := MODELS.get(kind.lower())) is None:
        raise InputError(f"Unknown model {kind!r}. Use one of: {', '.join(MODELS)}.")
    known = inspect.signature(model).parameters
    if "seed" not in known:  # nothing in its training is random
        keywords = {name: value for name, value in keywords.items() if name != "seed"}
    if unknown := [name for name in keywords if name not in known]:
        raise InputError(f"The model {kind} has no setting {unknown[0]!r}. It has: {', '.join(known)}.")
    return model(**keywords)


def read(path: Path, **options: Any) -> Interactions:
    from cfrec_fast.data.readers.interactions import read_interactions

    progress.report("Reading", 0, 1)
    data = read_interactions(path, **options)
    progress.report("Reading", 1, 1)
    return data


def _features(data: Interactions, of_items: Path | None, of_users: Path | None) -> dict[str, Any]:
    import cfrec_fast as cf

    paths = {"item_features": of_items, "user_features": of_users}
    return {name: getattr(cf, f"read_{name}")(path, data) for name, path in paths.items() if path}


def fit(model: Any, data: Interactions, device: str, **features: Any) -> Model:
    start = time.perf_counter()
    model.fit(data, device=device, **features)
    sizes = f"{len(data):,} {data.kind} by {data.n_users:,} users of {data.n_items:,} items"
    terminal.say(f"Trained {type(model).__name__} on {sizes} in {time.perf_counter() - start:.1f} s.")
    return model


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}.")
    try:
        return name.replace("-", "_"), json.loads(
            f"[{value.rstrip(',')}]" if "," in value and value[0] != "[" else value
        )
    except ValueError:
        return name.replace("-", "_"), value
