import pytest
import torch

from cfrec_fast.ops.spans import ascending, descending


@pytest.mark.parametrize("count", [0, 1, 2, 1024, 5001])
def test_orders_are_those_of_a_stable_sort(count):
    generator = torch.Generator().manual_seed(count)
    keys = torch.randint(-40, 40, (count,), generator=generator)
    assert torch.equal(ascending(keys << 40), keys.argsort(stable=True))
    values = keys.float().exp() * (keys % 3 - 0.5)
    values[::7], values[3::11] = torch.inf, -torch.inf
    assert torch.equal(descending(values), values.argsort(descending=True, stable=True))
