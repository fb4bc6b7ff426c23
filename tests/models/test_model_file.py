"""Saving and loading a model; a damaged file gets a clear error and never a crash."""

import pickle

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import cfrec_fast as cf
from cfrec_fast.errors import ModelFileError
from oracle_cases import Shape, fitted, random_model

seeded = settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
SMALL = [Shape(2, hidden, lengths=(0, 3, 8), items=14) for hidden in (None, (3, 2))]


def saved(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def assert_same(loaded, model):
    assert type(loaded) is type(model)
    assert loaded.fingerprint() == model.fingerprint()
    assert loaded.data.to_arrow().equals(model.data.to_arrow())
    torch.testing.assert_close(loaded.weights, model.weights, rtol=0, atol=0)
    assert cf.Explainer(loaded).explain() == cf.Explainer(model).explain()


@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_round_trip(kind, tmp_path):
    model = fitted(kind)
    loaded = cf.load(saved(model, tmp_path))
    assert_same(loaded, model)
    assert loaded.data.title(5) == model.data.title(5) != "5"
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


@seeded
@given(
    st.integers(1, 9),
    st.none() | st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple),
    st.integers(0, 99),
)
def test_round_trip_of_any_shape(tmp_path, dim, hidden, seed):
    model = random_model(Shape(dim, hidden, lengths=(0, 3, 8), items=14, seed=seed))
    assert_same(cf.load(saved(model, tmp_path)), model)


def test_what_was_read_does_not_depend_on_its_file(tmp_path):
    model = fitted("MF")
    why = cf.Explainer(model).explain()
    why.write(tmp_path / "why.parquet")
    loaded, read = cf.load(saved(model, tmp_path)), cf.read_explanations(tmp_path / "why.parquet")
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))  # in place, as cp does
    assert_same(loaded, model)
    assert read == why


@pytest.mark.parametrize("form", [torch.clone, lambda tensor: tensor.numpy().copy()])
def test_a_model_does_not_depend_on_the_callers_weights(form):
    model = fitted("MF")
    weights = {name: form(tensor) for name, tensor in model.weights.items()}
    adopted = cf.MF.from_weights(model.data, weights, regularization=model.regularization)
    for tensor in weights.values():
        tensor[...] = 0
    torch.testing.assert_close(adopted.weights, model.weights, rtol=0, atol=0)


@pytest.mark.parametrize("content", [None, b"", b"user,item\n1,2\n", pickle.dumps({"user": [1.0]})])
def test_other_files(content, tmp_path):
    path = tmp_path / "other.bin"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"other\.bin"):
        cf.load(path)


def test_weights_alone_are_no_model(tmp_path):
    save_file({"user": torch.ones(2, 2)}, tmp_path / "weights.safetensors")
    with pytest.raises(ModelFileError):
        cf.load(tmp_path / "weights.safetensors")


@pytest.mark.parametrize("shape", SMALL, ids=str)
@pytest.mark.parametrize("damage", ["missing", "shorter", "out of range"])
def test_each_damaged_tensor(shape, damage, tmp_path):
    path = saved(random_model(shape), tmp_path)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    for name, tensor in tensors.items():
        damaged = {other: t for other, t in tensors.items() if other != name}
        if damage == "shorter":
            damaged[name] = tensor.flatten()[:-1]
        elif damage == "out of range":
            damaged[name] = torch.full_like(tensor, torch.nan if tensor.is_floating_point() else 99)
        save_file(damaged, tmp_path / "damaged.safetensors", metadata)
        with pytest.raises(ModelFileError):
            cf.load(tmp_path / "damaged.safetensors")


@seeded
@given(shape=st.sampled_from(SMALL), share=st.floats(0, 1, exclude_max=True))
def test_cut_short(tmp_path, shape, share):
    content = saved(random_model(shape), tmp_path).read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * (len(content) - 1))])
    with pytest.raises(ModelFileError):
        cf.load(tmp_path / "cut")


@settings(seeded, max_examples=150)
@given(shape=st.sampled_from(SMALL), random=st.randoms(use_true_random=True))
def test_a_flipped_bit(tmp_path_factory, shape, random):
    """The file is refused, or it is a model that can be explained."""
    path = saved(random_model(shape), tmp_path_factory.mktemp("flipped"))
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    path.write_bytes(content)
    try:
        model = cf.load(path)
    except ModelFileError:
        return
    assert len(cf.Explainer(model).explain()) == len(shape.lengths)


@pytest.mark.parametrize("dim", [3, 4])
def test_mf_keeps_its_users_vectors_once_and_gives_plain_weights(dim):
    fitted = cf.MF(dim, regularization=2.0, sweeps=2).fit(cf.generate(40, 30, 400), device="cpu")
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        cpu = torch.device("cpu")
        vectors, weights = model.users(cpu).problems.vectors, model.weights
        assert vectors.data_ptr() == model.scoring_weights(cpu)["user"].data_ptr()
        assert all(tensor.is_contiguous() for tensor in weights.values())
        assert torch.equal(vectors[:, : dim + 1], torch.column_stack([weights["user"], weights["user_bias"]]))
    model.bias_regularization = 8.0
    torch.testing.assert_close(model.users(cpu).problems.vectors[:, dim], 2 * weights["user_bias"])
