"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file from `cfrec train`.", show_default=False)]
ExplanationsPath = Annotated[
    Path,
    Argument(
        metavar="EXPLANATIONS",
        help="A file or folder from `cfrec explain`, or any table of user, item, removed and replacement.",
        show_default=False,
    ),
]
Titles = Annotated[Path | None, Option("--items", help="A file of item IDs and titles.")]
Candidates = Annotated[
    list[str] | None, Option("--candidates", metavar="ITEMS", help="Only these items may be recommended.")
]
Histories = Annotated[
    Path | None, Option(metavar="FILE", help="Interactions of new users, or newer ones: whole histories.")
]
Claim = Annotated[
    str | None,
    Option(help="retrained: had they never existed. rescored: delete them, and keep the model as it is."),
]
ShardSize = Annotated[int | None, Option(help="Users per shard of a folder or a cluster.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

_SPELLINGS = {
    r"(rating|timestamp)=False": r"--\1-column none",
    r"item=(?=,? (and )?top_n=| takes)": "--item",
    r"(user|item|rating|timestamp)=": r"--\1-column ",
    r"(target|candidates|histories|removable|items|kind|decimal|layout)=": r"--\1 ",
    r"(claim|device|method|influence|protocol|group|steps)=": r"--\1 ",
    r"(time|top|max|shard)_(format|n|size)=": r"--\1-\2 ",
}


def as_options(message: str) -> str:
    """The library's messages name keyword arguments; on the command line those are options."""
    for keyword, option in _SPELLINGS.items():
        message = re.sub(rf"(?<!\S){keyword}", option, message)
    message = re.sub(r"--claim ['\"](\w+)['\"]", r"--claim \1", message)
    return re.sub(r"(--[a-z-]+) (?=[ .,]|$)", r"\1", message)
