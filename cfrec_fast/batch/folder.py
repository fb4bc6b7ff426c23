"""A resumable job whose only state is its output: a folder of Parquet shards, each of which names its job."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from cfrec_fast import __version__
from cfrec_fast.batch.shards import Plan, run
from cfrec_fast.data.notes import note
from cfrec_fast.errors import CfrecError, InputError
from cfrec_fast.explain.explainer import Explainer
from cfrec_fast.results.explanations import Explanations, Summary
from cfrec_fast.results.reading import read_explanations
from cfrec_fast.results.writing import shard_name

_DIFFERENCES = {
    "model": "another model",
    "version": "another version of cfrec_fast",
    "settings": "other settings",
    "function": "an influence or search function, which may have changed since",
    "users": "other users",
    "question": "another question",
    "shard_size": "another shard size",
}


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
    plan = Plan.of(explainer.model.data, users, shard_size, question)
    job = _identity(explainer, plan)
    folder = Path(folder).expanduser()
    with _claimed(folder):
        summary, device, missing = Summary(), None, dict.fromkeys(range(len(plan)))
        for index, why in _finished_shards(folder, job, len(plan)):
            summary.add(why)
            device = why.settings["device"]
            del missing[index]
        if len(missing) < len(plan):
            note(f"{folder} already holds {len(plan) - len(missing):,} of {len(plan):,} shards.")
        for index, why in run(explainer, plan, missing, client, device):
            why.settings["job"] = job
            why.write(folder / shard_name(index, len(plan)))
            summary.add(why)
    return summary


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


def _finished_shards(folder: Path, job: Mapping[str, Any], count: int) -> Iterator[tuple[int, Explanations]]:
    indices = {shard_name(index, count): index for index in range(count)}
    for path in sorted(path for path in folder.iterdir() if path.name[0] not in "._"):
        if not path.match("part-*-of-*.parquet"):
            raise InputError(
                f"The folder {folder} holds other files, such as {path.name}. Name a new folder."
            )
        try:
            why = read_explanations(path)
        except InputError as error:
            raise InputError(f"{error} Delete that file, and it is made again.") from error
        theirs = why.settings.get("job", {})
        differences = [words for name, words in _DIFFERENCES.items() if theirs.get(name) != job[name]]
        if differences or path.name not in indices:
            raise InputError(
                f"The folder {folder} holds explanations made with {(differences or ['another job'])[0]}. "
                "Name a new folder, or delete this one."
            )
        yield indices[path.name], why


def _identity(explainer: Explainer, plan: Plan) -> dict[str, Any]:
    """Everything that the result depends on but the kind of device, which a cluster tells only later."""
    question = {**plan.per_user, **plan.common}
    users = question.pop("users")
    data = explainer.model.data if plan.histories is None else plan.histories
    if plan.histories is not None:
        question |= plan.histories.to_arrays()[0]
    if callable(removable := question.get("removable")):  # A function is known by what it selects.
        question["removable"] = removable(data.values.copy())
    return {
        "model": [explainer.model.fingerprint(), repr(explainer.model)],
        "version": __version__,
        "settings": json.dumps(explainer.settings, sort_keys=True),
        "function": os.urandom(8).hex() if explainer.has_callers_function else None,
        "users": _digest(users),
        "question": {name: _digest(value) for name, value in question.items()},
        "shard_size": plan.shard_size,
    }


def _digest(value: Any) -> str:
    array = np.asarray(value)
    content = repr(value).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(content).hexdigest()[:32]
