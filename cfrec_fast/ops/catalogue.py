"""The catalogue scan (csrc/core/catalogue.h)."""

import torch
from torch import Tensor

from cfrec_fast.ops.head import Head, pad
from cfrec_fast.ops.problems import Problems


class Catalogue:
    """The items that may be recommended, laid out for the top-K scan in the order given.

    The scan is fastest when likely winners come first. Of equal scores the earlier item wins.
    """

    def __init__(self, head: Head, items: Tensor) -> None:
        self.head = head
        self.items = items
        self.item_at_place = pad(items.int(), 128, value=-1)
        self.place_of_item = torch.full((len(head.bias),), -1, dtype=torch.int32, device=items.device)
        self.place_of_item[items] = torch.arange(len(items), dtype=torch.int32, device=items.device)
        blocks, width = len(self.item_at_place) // 32, head.features.shape[1]
        self.blocks = head.features.new_empty(blocks, width + 1, 32)
        self.blocks[:, :width] = head.features.index_select(0, pad(items, 128)).view(blocks, 32, width).mT
        self.blocks[:, width] = pad(head.bias[items], 128, value=-torch.inf).view(blocks, 32)

    def top(self, users: Problems, k: int) -> tuple[Tensor, Tensor]:
        """Each user's k best items outside their history, and their scores; −1 and −∞ past the last."""
        items = torch.empty(len(users), k, dtype=torch.int32, device=users.device)
        scores = users.vectors.new_empty(len(users), k)
        torch.ops.cfrec.top_items(
            **self.head.scorer,
            **users.spans.arguments,
            vectors=users.vectors,
            rows=users.loss.items,
            catalogue=self.blocks,
            place_of_item=self.place_of_item,
            item_at_place=self.item_at_place,
            items=items,
            scores=scores,
        )
        return items, scores
