"""`torch.ops.cfrec` refuses tensors that a kernel could not read safely.

The calls are real ones, recorded while the package is used, with one argument spoilt at a time.
"""

from functools import cache
from unittest.mock import patch

import pytest
import torch

import every_kernel
from cfrec_fast.errors import InputError
from cfrec_fast.ops import signature

ONLY_PASSED_ON = {"item_at_place"}
"""Integer arguments whose values a kernel copies to its output, and never uses as an index."""
GUARDED = {"aftermath": {"pool", "leaders"}, "review": {"removed"}}
"""Those that a kernel only compares, or bounds by itself."""


def copied(arguments):
    return {name: value.clone() if torch.is_tensor(value) else value for name, value in arguments.items()}


@cache
def recorded_calls(device):
    calls, run = {}, signature._Kernel.run

    def record(kernel, given):
        operator = getattr(torch.ops.cfrec, kernel.name).default
        calls.setdefault((operator, bool(given.get("widths"))), copied(given))
        run(kernel, given)

    with patch.object(signature._Kernel, "run", record):
        every_kernel.main(device)
    return [(operator, arguments) for (operator, _), arguments in calls.items()]


def tensor_arguments(device):
    for operator, arguments in recorded_calls(device):
        for field in operator._schema.arguments:
            if torch.is_tensor(arguments[field.name]) and arguments[field.name].numel():
                yield operator, copied(arguments), field


def test_the_sanitizers_script_reaches_every_operator(device):
    reached = {operator.name() for operator, _ in recorded_calls(device)}
    assert reached == {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("cfrec::")}


def test_the_recorded_calls_are_valid(device):
    for operator, arguments in recorded_calls(device):
        assert operator(**copied(arguments)) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensor: tensor.half(),
        lambda tensor: tensor[None],
        lambda tensor: torch.stack([tensor, tensor], -1)[..., 0] if tensor.numel() > 1 else tensor[None],
    ],
    ids=["dtype", "dimensions", "strides"],
)
def test_wrong_layouts(spoil, device):
    for operator, arguments, field in tensor_arguments(device):
        with pytest.raises(InputError, match=field.name):
            operator(**arguments | {field.name: spoil(arguments[field.name])})


def test_empty_tensors(device):
    for operator, arguments, field in tensor_arguments(device):
        with pytest.raises(InputError):
            operator(**arguments | {field.name: arguments[field.name][:0]})
            pytest.fail(f"{operator} took an empty {field.name}")


@pytest.mark.parametrize("value", [-2, 2**30])
def test_indices_out_of_range(value, device):
    for operator, arguments, field in tensor_arguments(device):
        indices = arguments[field.name]
        is_output = field.alias_info is not None
        free = ONLY_PASSED_ON | GUARDED.get(operator.name().removeprefix("cfrec::"), set())
        if indices.dtype in (torch.int32, torch.int64) and not is_output and field.name not in free:
            operator(
                **arguments
            )  # a check that passed before must not be trusted once the tensor has changed
            indices.view(-1)[-1] = value
            with pytest.raises(InputError):
                operator(**arguments)
                pytest.fail(f"{operator} took {value} in {field.name}")
