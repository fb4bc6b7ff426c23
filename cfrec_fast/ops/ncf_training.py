"""NCF's native Adam trainer (csrc/core/training): its operator and its packed parameters."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from cfrec_fast.ops import native
from cfrec_fast.ops.head import pack_network, pad
from cfrec_fast.ops.kernels import WIDTHS_RULE, flags, floats, ints, longs, network_size, round_up
from cfrec_fast.ops.ncf_batches import SPARE_ROWS, TILE, Batches, with_spare_rows
from cfrec_fast.ops.signature import Sizes, define


def _side_size(sizes: Sizes) -> int:
    return (sizes["P"] // 2 + 1) * sum(sizes["widths"][:1]) + sizes["P"] // 2


def _tail_size(sizes: Sizes) -> int:
    return 4 + network_size(sizes["widths"])


def _entities(sizes: Sizes) -> int:
    return sizes["T"] * TILE


def _slack(sizes: Sizes) -> int:
    """Rows are read in whole lanes, and so past the end of the last one."""
    return sum(sizes["widths"][:1]) + sizes["P"] + 32


def _batches_fit(sizes: Sizes) -> bool:
    rows = sizes["bounds"].diff()
    within = (sizes["offsets"].amax(1).cpu() <= 2 * rows) & (rows <= sizes["C"]) & (rows >= 0)
    return bool(within.all()) and sizes["C"] % TILE == 0


define(
    "train_ncf",
    {
        "tables": floats(3, "N", "T", "P", TILE, written=True),
        "widths": list,
        "user_tiles": int,
        "dense": floats(3, "N", lambda s: round_up(2 * _side_size(s) + _tail_size(s), 32), written=True),
        "weight_decay": floats(lambda s: s["dense"].shape[2]),
        "embedding_decay": float,
        "users": ints("R", least=0, below=_entities),
        "items": ints("R", least=0, below=_entities),
        "targets": floats("R"),
        "dropped": flags("N", "R"),
        "offsets": ints("B", lambda s: _entities(s) + 1, least=0, below=2**31),
        "bounds": longs(lambda s: s["B"] + 1, least=0, below=lambda s: s["R"] - SPARE_ROWS + 1, on_host=True),
        "members": ints(lambda s: 2 * (s["R"] - SPARE_ROWS), least=0, below="C"),
        "partners": ints(lambda s: 2 * (s["R"] - SPARE_ROWS), least=0, below=_entities),
        "rates": floats("S", on_host=True),
        "batches": longs("S", least=0, below="B", on_host=True),
        "steps_before": int,
        "chunk_rows": int,
        "errors": floats("N", "C", written=True),
        "heads": floats(
            lambda s: s["N"] * _entities(s) * (sum(s["widths"][:1]) + s["P"] // 2) + _slack(s), written=True
        ),
        "pulls": floats(lambda s: s["N"] * s["C"] * sum(s["widths"][:1]) + _slack(s), written=True),
        "tile_sums": floats(lambda s: s["N"] * s["T"] * _side_size(s) + 32, written=True),
        "chunk_sums": floats(lambda s: s["N"] + 8, "K", _tail_size, written=True),
        "gradients": floats("N", "G", lambda s: s["dense"].shape[2], written=True),
    },
    [
        WIDTHS_RULE,
        (
            lambda s: bool(s["widths"]) and s["P"] % 8 == 0,
            "there must be a layer, and vectors of two multiples of 4",
        ),
        (
            lambda s: 0 <= s["user_tiles"] <= s["T"] and s["K"] > 0 and s["G"] > 0,
            "user_tiles, chunk_sums and gradients must fit the tables",
        ),
        (
            lambda s: 0 < s["chunk_rows"] * s["K"] < 2**31 and s["chunk_rows"] % TILE == 0,
            "chunk_rows must be a multiple of 128",
        ),
        (_batches_fit, "each batch must fit into errors, and its offsets into the batch"),
    ],
    ragged=False,
)


class Trainer:
    """Replicas of an NCF that take Adam steps from the same weights, each without its `dropped` ratings."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        batches: Batches,
        *,
        weight_decay: float,
        embedding_decay: float,
        dropped: Tensor | None = None,
    ) -> None:
        self.batches = batches
        self.steps_taken = 0
        self.replicas = replicas = 1 if dropped is None else len(dropped)
        self.dim = weights["user_mlp"].shape[1]
        self.hidden = [
            len(weights[f"layers.{n}.bias"])
            for n in range(sum(name.startswith("layers.") for name in weights) // 2)
        ]
        widths = [round_up(width, 4) for width in self.hidden]
        device = batches.arguments["users"].device

        sides = [
            torch.cat([pad(weights[f"{side}_{half}"], TILE, 4) for half in ("gmf", "mlp")], 1)
            for side in ("user", "item")
        ]
        tiles = torch.cat(sides).to(device).view(batches.tiles, TILE, -1).mT
        tables = tiles.new_zeros(3, replicas, *tiles.shape)
        tables[0] = tiles
        packed = self._pack_dense(weights, item_scale=1.0)
        dense = tiles.new_zeros(3, replicas, len(packed))
        dense[0] = packed
        decays = {
            name: torch.full_like(tensor, weight_decay * name.endswith("weight"))
            for name, tensor in weights.items()
            if "." in name
        }

        capacity = round_up(batches.largest, TILE)
        # A GPU needs many chunks to be busy, and a CPU long ones to be quick.
        shortest = min(1024, capacity // 2) if device.type == "cpu" else 1
        chunk_rows = round_up(max(math.isqrt(capacity), shortest), TILE)
        chunks = -(-capacity // chunk_rows)
        sizes = {"P": tiles.shape[1], "T": batches.tiles, "widths": widths}
        if dropped is not None:
            dropped = with_spare_rows(dropped if batches.source is None else dropped[:, batches.source])
        self.arguments: dict[str, Any] = {
            **batches.arguments,
            "tables": tables,
            "dense": dense,
            "widths": widths,
            "user_tiles": batches.user_tiles,
            "weight_decay": self._pack_dense(decays, item_scale=0.0).to(device),
            "embedding_decay": embedding_decay,
            "dropped": dropped,
            "chunk_rows": chunk_rows,
            "errors": tiles.new_zeros(replicas, capacity),
            "heads": tiles.new_zeros(
                replicas * _entities(sizes) * (widths[0] + tiles.shape[1] // 2) + _slack(sizes)
            ),
            "pulls": tiles.new_zeros(replicas * capacity * widths[0] + _slack(sizes)),
            "tile_sums": tiles.new_zeros(replicas * batches.tiles * _side_size(sizes) + 32),
            "chunk_sums": tiles.new_zeros(replicas + 8, chunks, _tail_size(sizes)),
            "gradients": tiles.new_zeros(replicas, 1 + max(chunks, batches.tiles) // 128, len(packed)),
        }

    def take_steps(self, rates: Tensor, batches: Tensor) -> None:
        # A step of a few microseconds loses more to passing data between cores than it gains from them.
        small = self.replicas * (self.batches.largest + 3 * TILE * self.batches.tiles) < 5_000
        with native.single_threaded() if small else nullcontext():
            torch.ops.cfrec.train_ncf(
                **self.arguments, rates=rates.float(), batches=batches, steps_before=self.steps_taken
            )
        self.steps_taken += len(rates)

    def weights(self, replica: int = 0) -> dict[str, Tensor]:
        """Under their public names, on the training device."""
        dim, half, hidden, widths = self.dim, round_up(self.dim, 4), self.hidden, self.arguments["widths"]
        table = self.arguments["tables"][0, replica].mT.reshape(-1, 2 * half)
        users, items = (
            table[: self.batches.shape[0]],
            table[self.batches.user_tiles * TILE :][: self.batches.shape[1]],
        )
        weights = {
            "user_gmf": users[:, :dim],
            "user_mlp": users[:, half : half + dim],
            "item_gmf": items[:, :dim],
            "item_mlp": items[:, half : half + dim],
        }

        lengths = [half * widths[0], widths[0], half] * 2 + [4]
        for inputs, outputs in pairwise(widths):
            lengths += [inputs * outputs, outputs, inputs * outputs]
        parts = self.arguments["dense"][0, replica, : sum(lengths) + widths[-1]].split([*lengths, widths[-1]])
        weights["layers.0.weight"] = torch.cat(
            [parts[at].view(half, -1)[:dim, : hidden[0]] for at in (0, 3)]
        ).T
        weights["layers.0.bias"] = parts[1][: hidden[0]]
        for n in range(1, len(hidden)):
            weights[f"layers.{n}.bias"] = parts[5 + 3 * n][: hidden[n]]
            weights[f"layers.{n}.weight"] = parts[6 + 3 * n].view(widths[n], -1)[: hidden[n], : hidden[n - 1]]
        weights["out.weight"] = torch.cat([parts[-1][: hidden[-1]], parts[2][:dim]])[None]
        weights["out.bias"] = parts[6][:1]
        return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()}

    def _pack_dense(self, weights: Mapping[str, Tensor], item_scale: float) -> Tensor:
        by_user, by_item = weights["layers.0.weight"].T.split(self.dim)
        bias = pad(weights["layers.0.bias"], 4)
        output, scale = weights["out.weight"][0].split([self.hidden[-1], self.dim])
        layers = [
            (weights[f"layers.{n}.weight"], weights[f"layers.{n}.bias"]) for n in range(1, len(self.hidden))
        ]
        user_side = [pad(by_user, 4, 4).flatten(), bias, pad(scale, 4)]
        item_side = [
            pad(by_item, 4, 4).flatten(),
            torch.zeros_like(bias),
            pad(torch.full_like(scale, item_scale), 4),
        ]
        return pad(
            torch.cat([*user_side, *item_side, pad(weights["out.bias"], 4), pack_network(layers, output)]), 32
        )
