import csv
import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cfrec_fast.atomic import replacing
from cfrec_fast.cli import terminal
from cfrec_fast.cli.options import Device, Scheduler, Seed
from cfrec_fast.cli.outputs import check_output
from cfrec_fast.errors import InputError

_RESULTS = ("results.md", "table2.csv", "figures.csv", "figure2.png", "figure3.png")


def reproduce(
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for the results. Name it again to continue.")
    ],
    movielens: Annotated[
        str,
        Option(metavar="PATH", help="A folder, archive or file of MovieLens 100K. By default, download it."),
    ] = "ml-100k",
    yelp: Annotated[
        Path | None,
        Option(help="The Yelp Open Dataset's reviews, or a folder or file of substitute ratings."),
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Minutes: 20 users, short training, protocol warm.")
    ] = False,
    protocol: Annotated[
        str | None, Option(help="How NCF is retrained: published, as in the paper, or warm.")
    ] = None,
    users: Annotated[int | None, Option(min=1, help="How many users to explain. The paper has 100.")] = None,
    group: Annotated[int, Option(min=1, help="Let this many users share a retraining.")] = 10,
    estimate: Annotated[bool, Option("--estimate", help="Only say how long it would take.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Run the paper's experiments: Table 2, and Figures 2 and 3."""
    from cfrec_fast.cluster import connect
    from cfrec_fast.evaluate.paper import plan, sources
    from cfrec_fast.evaluate.paper.estimate import seconds_for
    from cfrec_fast.evaluate.paper.experiments import Experiments
    from cfrec_fast.report import paper_plots, paper_tables

    usual = plan.QUICK if quick else plan.Setting()
    setting = replace(
        usual, protocol=protocol or usual.protocol, users=users or usual.users, group=group, seed=seed
    )
    check_output(output, directory=True)
    page, table, figures, errors, explanations = paths = [output / name for name in _RESULTS]
    for path in paths if output.is_dir() else ():
        check_output(path, movielens, yelp)
    data = sources.movielens(movielens, seed), None if yelp is None else sources.yelp(yelp, seed)
    if yelp is None:
        terminal.say("Without --yelp, Table 2 has only MovieLens.")
    studies = plan.studies(*data)

    with connect(scheduler) as client:
        experiments = Experiments(output / "work", setting, device, client)
        left = [study for study in studies if not experiments.is_done(study)]
        seconds = sum(seconds_for(study, experiments) for study in left)
        forecast = f"{len(left)} of {len(studies)} models are left to judge: about {_duration(seconds)}."
        if estimate:
            return terminal.show([forecast])
        terminal.say(forecast + (" --quick takes minutes." if seconds > 1800 and not quick else ""))
        try:
            experiments.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {experiments.folder}: {error.strerror}.") from error
        rows = experiments.run(studies)

    text = paper_tables.markdown(rows, [source for source in data if source], setting)
    _write_csv(paper_tables.table_rows(rows), table)
    _write_csv(paper_tables.figure_rows(rows), figures)
    paper_plots.draw_errors(rows, errors)
    paper_plots.draw_explanations(rows, explanations)
    with replacing(page) as temporary:
        temporary.write_text(text, "utf-8")
    terminal.show(text.splitlines())
    return terminal.say(f"Wrote {', '.join(_RESULTS)} to {output}.")


def _write_csv(rows: list[dict[str, Any]], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        # NaN, the one value unequal to itself, is left empty.
        writer.writerows({name: value for name, value in row.items() if value == value} for row in rows)


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{math.ceil(seconds / 60)} min"
