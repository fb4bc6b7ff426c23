"""Ratings laid out in batches for NCF's trainer (csrc/core/training/state.h)."""

import torch
from torch import Tensor

from cfrec_fast.errors import InputError

TILE = 128
SPARE_ROWS = 32
_MOST_OFFSETS = 2**28


def with_spare_rows(tensor: Tensor) -> Tensor:
    return torch.nn.functional.pad(tensor, (0, SPARE_ROWS)).contiguous()


class Batches:
    """The ratings split into batches of at most `size`, in a few seeded ways that training cycles through."""

    def __init__(
        self,
        users: Tensor,
        items: Tensor,
        targets: Tensor,
        shape: tuple[int, int],
        size: int | None,
        seed: int = 0,
    ) -> None:
        self.shape = shape
        self.user_tiles = -(-shape[0] // TILE)
        self.tiles = self.user_tiles + -(-shape[1] // TILE)
        self.seed = seed
        rows, entities, device = len(users), self.tiles * TILE, users.device
        per_split = -(-rows // (size or rows))
        if per_split > 1 and per_split * entities > _MOST_OFFSETS:
            raise InputError(
                f"batch_size={size} is too small for this much data. "
                f"Use at least {rows * entities // _MOST_OFFSETS + 2:,}."
            )
        splits = (
            1 if per_split == 1 else max(1, min(8, 2**22 // rows, _MOST_OFFSETS // (per_split * entities)))
        )
        count = splits * per_split

        self.source: Tensor | None = None
        """Which rating each row is, where the rows are shuffled."""
        batch = torch.zeros(1, dtype=torch.int64, device=device)
        if count > 1:
            generator = torch.Generator().manual_seed(seed)
            drawn = [
                torch.randperm(rows, generator=generator) % per_split + split * per_split
                for split in range(splits)
            ]
            batch, self.source = (
                torch.cat(drawn).to(device).sort(stable=True)
            )  # stable: still in order of user
            self.source %= rows
            users, items, targets = users[self.source], items[self.source], targets[self.source]
        users, items = users.int(), items.int() + self.user_tiles * TILE
        lengths = batch.bincount() if count > 1 else batch + rows
        bounds = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        keys, order = torch.cat([batch * entities + users, batch * entities + items]).int().sort(stable=True)
        offsets = keys.bincount(minlength=count * entities).view(count, entities).cumsum(1, dtype=torch.int32)
        place = (torch.arange(len(users), device=device) - bounds[batch]).int()
        self.largest = int(lengths.max())
        self.arguments = {
            "users": with_spare_rows(users),
            "items": with_spare_rows(items),
            "targets": with_spare_rows(targets),
            "bounds": bounds.cpu(),
            "offsets": torch.nn.functional.pad(offsets, (1, 0)),
            "members": place.repeat(2)[order],
            "partners": torch.cat([items, users])[order],
        }

    def order(self, steps: int) -> Tensor:
        """The batch of each step: all batches in a random order, again and again."""
        count = len(self.arguments["offsets"])
        draws = torch.rand(-(-steps // count), count, generator=torch.Generator().manual_seed(self.seed))
        return draws.argsort(1).flatten()[:steps]
