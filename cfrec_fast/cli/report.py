from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import Candidates, Device, ExplanationsPath, ModelPath, Seed
from cfrec_fast.cli.outputs import check_output


def report(
    model_path: ModelPath,
    explanations: ExplanationsPath,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    verify: Annotated[
        int | None,
        Option(metavar="N", help="Check N explanations by retraining, and show the result."),
    ] = None,
    sample: Annotated[int, Option(help="Show this many explanations in full.")] = 1000,
    user: Annotated[
        list[str] | None, Option(metavar="USERS", help="Show these users in full, first.")
    ] = None,
    candidates: Candidates = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Write one HTML page about a run of explanations. It works offline."""
    check_output(output, model_path, explanations, *(user or ()), *(candidates or ()))

    import numpy as np

    import cfrec_fast as cf
    from cfrec_fast.cli.id_lists import item_list, user_list
    from cfrec_fast.report.page import load_template

    load_template()  # Without Jinja2, fail before the retraining.
    model = cf.load(model_path)
    why = cf.read_explanations(explanations)
    users = user_list(np.unique(why.table["user"].to_pylist()), user) if user else None
    allowed = item_list(model.data, candidates) if candidates else None
    shared: dict[str, Any] = {"candidates": allowed, "seed": seed, "device": device}
    verification = None if verify is None else cf.verify(model, why, sample=verify, **shared)
    cf.write_report(model, why, output, verification=verification, sample=sample, users=users, **shared)
    terminal.say(f"Wrote {output}.")
