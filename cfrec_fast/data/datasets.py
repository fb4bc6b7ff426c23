"""Public data sets, and the subsets of them that the paper uses. Each keeps its publisher's terms."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import numpy as np

from cfrec_fast import progress
from cfrec_fast.data.interactions import Interactions
from cfrec_fast.data.readers.features import Features, read_item_features
from cfrec_fast.data.readers.interactions import read_interactions
from cfrec_fast.data.readers.titles import add_titles
from cfrec_fast.data.splits import latest
from cfrec_fast.errors import CfrecError, InputError

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"
MOVIELENS_MD5 = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
}
_RATINGS = ("u.data", "ratings.dat", "ratings.csv", "ratings.tsv", "ratings.tsv.gz")
_MOVIES = ("u.item", "movies.dat", "movies.csv", "items.tsv")

Location = str | os.PathLike[str]


def movielens(source: Location = "ml-100k", *, cache: Location | None = None) -> Interactions:
    """MovieLens ratings with titles (GroupLens; Harper and Konstan, 2015).

    `source` is a local folder or ZIP archive, or else "ml-100k", "ml-1m" or "ml-25m" to download once.
    Downloads are kept in `cache`, in $CFREC_CACHE, or in the user's cache folder.
    """
    with _movielens_files(source, cache, _RATINGS, _MOVIES) as (ratings, movies):
        if ratings is None:
            raise InputError(f"{source} has no MovieLens ratings: none of {', '.join(_RATINGS)}.")
        return read_interactions(ratings, items=movies, user=0, item=1)


def movielens_genres(source: Location, data: Interactions, *, cache: Location | None = None) -> Features:
    """The genres of the movies in `data`, from the same `source` as `movielens`."""
    with _movielens_files(source, cache, _MOVIES) as (movies,):
        if movies is None:
            raise InputError(f"{source} has no list of movies: none of {', '.join(_MOVIES)}.")
        return read_item_features(movies, data)


def paper_movielens(
    source: Location | Interactions = "ml-100k", *, cache: Location | None = None
) -> Interactions:
    """MovieLens 100K as filtered by Tran et al. (2021), whose subset the paper uses.

    Users stay if they have ten ratings of 3 or more and ten below, less the latest fifth of each kind.
    """
    data = source if isinstance(source, Interactions) else movielens(source, cache=cache)
    users = data.users
    groups = 2 * users.astype(np.int64) + (data.values >= 3)
    enough = np.bincount(groups, minlength=2 * data.n_users).reshape(-1, 2).min(axis=1) >= 10
    return _subset(data, enough[users] & ~latest(data, groups, 0.2, ties=data.items))


def paper_yelp(
    reviews: Location | Interactions,
    businesses: Location | None = None,
    *,
    users: int = 1200,
    items: int = 1200,
) -> Interactions:
    """The paper's Yelp subset: what the most active users gave the most reviewed businesses.

    `reviews` and `businesses` (for names) are the JSON Lines files of the Yelp Open Dataset. A user's
    repeated reviews of a business count once, and ties go to the lower ID.
    """
    data = read_interactions(reviews)
    active = _largest(np.diff(data.offsets), users)
    popular = _largest(np.bincount(data.items, minlength=data.n_items), items)
    data = _subset(data, active[data.users] & popular[data.items])
    return data if businesses is None else add_titles(data, businesses)


def _largest(counts: np.ndarray, how_many: int) -> np.ndarray:
    mask = np.zeros(len(counts), bool)
    mask[np.argsort(-counts, kind="stable")[: max(how_many, 0)]] = True
    return mask


def _subset(data: Interactions, mask: np.ndarray) -> Interactions:
    if not mask.any():
        raise InputError(f"The paper's filter leaves nothing of {data}.")
    return data.select(mask).compact()


@contextmanager
def _movielens_files(
    source: Location, cache: Location | None, *kinds: tuple[str, ...]
) -> Iterator[list[Path | None]]:
    """For each tuple of file names, the first that exists."""
    path = Path(source).expanduser()
    if not path.exists():
        path = _download(str(source), cache)
    # Unpacked anew each time: only the archive has a checksum, and an interrupted copy must not be reused.
    with TemporaryDirectory(prefix="cfrec-") as scratch:
        if not path.is_dir():
            _unpack(path, Path(scratch), {name for kind in kinds for name in kind})
        folder = path if path.is_dir() else Path(scratch)
        yield [next((folder / name for name in kind if (folder / name).is_file()), None) for kind in kinds]


def _unpack(path: Path, folder: Path, wanted: set[str]) -> None:
    try:
        with ZipFile(path) as archive:
            for member in archive.namelist():
                if (name := member.rpartition("/")[2]) in wanted:
                    with archive.open(member) as packed, (folder / name).open("wb") as copy:
                        shutil.copyfileobj(packed, copy, 2**20)
    except (BadZipFile, OSError) as error:
        raise InputError(f"Cannot unpack {path}: {error}. Give a MovieLens folder or ZIP archive.") from error


def _download(name: str, cache: Location | None) -> Path:
    if name not in MOVIELENS_MD5:
        raise InputError(
            f"{name} is no folder or archive, and none of the downloads {', '.join(MOVIELENS_MD5)}."
        )
    import pooch

    url = f"{MOVIELENS_URL}/{name}.zip"
    folder = Path(cache or os.environ.get("CFREC_CACHE") or pooch.os_cache("cfrec_fast")).expanduser()
    downloader = pooch.HTTPDownloader(
        progressbar=_Progress(f"Downloading {name}"), chunk_size=2**16, timeout=30
    )
    try:
        return Path(
            pooch.retrieve(url, f"md5:{MOVIELENS_MD5[name]}", f"{name}.zip", folder, downloader=downloader)
        )
    except ValueError as error:
        raise CfrecError(
            f"The download of {url} has the wrong checksum and was deleted. Try again."
        ) from error
    except OSError as error:
        raise CfrecError(f"Cannot download {url}: {error}. Fetch it by hand and give its path.") from error


class _Progress:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, task: str) -> None:
        self.task, self.done, self.total = task, 0, 0

    def update(self, size: int) -> None:
        self.done += size
        if self.total:
            progress.report(self.task, min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    close = reset
