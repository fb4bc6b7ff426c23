"""A resumable job whose only state is its output: a folder of Parquet shards, each of which names its job."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from cfrec_fast import progress
from cfrec_fast.batch.plan import Plan
from cfrec_fast.batch.shards import run
from cfrec_fast.data.notes import note
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.identity import callers_functions, digest, release
from cfrec_fast.results.explanations import Summary
from cfrec_fast.results.reading import read_explanations, read_reasons
from cfrec_fast.results.reasons import ReasonsSummary
from cfrec_fast.results.writing import shard_name

_DIFFERENCES = {
    "version": "another version of cfrec_fast",
    "model": "another model",
    "function": "another function, or one whose code or data has changed since",
    "settings": "other settings",
    "users": "other users",
    "question": "another question",
    "shard_size": "another shard size",
}
Reader = Callable[[Path], Any]


def explain_to(
    explainer: Explainer,
    folder: str | os.PathLike[str],
    users: Any = None,
    *,
    client: Any = None,
    shard_size: int | None = None,
    **question: Any,
) -> Summary:
    """Write `explainer.explain(users, **question)` into `folder` as Parquet shards, in bounded memory.

    After any interruption the same call continues, and the result is that of an undisturbed run. With a Dask
    `client` the workers explain and this process writes, so they need no shared disk.
    """
    plan, summary = Plan.of(explainer, "explain", users, shard_size, question), Summary()
    fill(Path(folder).expanduser(), explainer, plan, client, summary.add, read_explanations)
    return summary


def reasons_to(
    explainer: Explainer,
    folder: str | os.PathLike[str],
    users: Any = None,
    *,
    client: Any = None,
    shard_size: int | None = None,
    **question: Any,
) -> ReasonsSummary:
    """The same for `explainer.reasons(users, **question)`."""
    plan, summary = Plan.of(explainer, "reasons", users, shard_size, question), ReasonsSummary()
    fill(Path(folder).expanduser(), explainer, plan, client, summary.add, read_reasons)
    return summary


def fill(
    folder: Path, explainer: Explainer, plan: Plan, client: Any, tally: Callable[[Any], None], read: Reader
) -> None:
    """Write the shards that the folder lacks. `tally` gets every shard, old or new."""
    job = _identity(explainer, plan)
    with _claimed(folder):
        device, missing = None, dict.fromkeys(range(len(plan)))
        for index, result in _finished_shards(folder, job, len(plan), read):
            device = result.settings["device"]
            if len(missing) == len(plan) and _runs_callers_code(explainer):
                # No hash sees the files and services that a function reads.
                with progress.listen(None):
                    ((_, again),) = run(explainer, plan, [index], client, device)
                if not _same_decisions(again.table, result.table):
                    raise _another(folder, "a function that gives other answers now")
            tally(result)
            del missing[index]
        if len(missing) < len(plan):
            note(f"{folder} already holds {len(plan) - len(missing):,} of {len(plan):,} shards.")
        for index, result in run(explainer, plan, missing, client, device):
            result.settings["job"] = job
            result.table = result.complete()  # Other readers take the first shard's columns for all.
            result.write(folder / shard_name(index, len(plan)))
            tally(result)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Make the folder and keep other runs out of it. The lock ends with the process, however that ends."""
    try:
        is_new = not folder.is_dir()
        folder.mkdir(exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_new = False
            raise CfrecError(f"Another run is writing to {folder}. Wait for it, or stop it.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        for leftover in folder.glob(".*.part-*-of-*.parquet"):
            leftover.unlink()
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # Only if it is still empty.
        os.close(descriptor)


def _finished_shards(
    folder: Path, job: Mapping[str, Any], count: int, read: Reader
) -> Iterator[tuple[int, Any]]:
    indices = {shard_name(index, count): index for index in range(count)}
    for path in sorted(path for path in folder.iterdir() if path.name[0] not in "._"):
        if not path.match("part-*-of-*.parquet"):
            raise InputError(
                f"The folder {folder} holds other files, such as {path.name}. Name a new folder."
            )
        try:
            result = read(path)
        except InputError as error:
            raise InputError(f"{error} Delete that file, and it is made again.") from error
        theirs = result.settings.get("job", {})
        differences = [words for name, words in _DIFFERENCES.items() if theirs.get(name) != job[name]]
        if differences or path.name not in indices:
            raise _another(folder, (differences or ["another job"])[0])
        yield indices[path.name], result


def _another(folder: Path, difference: str) -> InputError:
    return InputError(
        f"The folder {folder} holds explanations made with {difference}. "
        "Name a new folder, or delete this one."
    )


def _identity(explainer: Explainer, plan: Plan) -> dict[str, Any]:
    """Everything that the result depends on but the kind of device, which a cluster tells only later."""
    question = {**plan.common, **plan.in_turn, **plan.by_user, "histories": plan.histories}
    if callable(removable := question.get("removable")):  # This function is known by what it selects.
        data = explainer.model.data if plan.histories is None else plan.histories
        question["removable"] = removable(data.values.copy())
    arguments = {name: value for name, value in explainer.arguments.items() if name != "device"}
    functions = {name: arguments.pop(name) for name in list(arguments) if callable(arguments[name])}
    return {
        "version": release(),
        "model": digest(explainer.model),
        "function": digest(functions),
        "settings": digest(arguments),
        "users": digest(plan.users),
        "question": digest([plan.method, dict(sorted(question.items()))]),
        "shard_size": plan.shard_size,
    }


def _runs_callers_code(explainer: Explainer) -> bool:
    return any(map(callable, explainer.arguments.values())) or bool(callers_functions(explainer.model))


def _same_decisions(made: pa.Table, stored: pa.Table) -> bool:
    """But for the fractions, which another processor rounds differently."""
    kinds = {field.name: getattr(field.type, "value_type", field.type) for field in made.schema}
    return all(
        made[name].equals(stored[name]) for name, kind in kinds.items() if not pa.types.is_floating(kind)
    )
