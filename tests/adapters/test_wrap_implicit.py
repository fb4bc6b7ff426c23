import subprocess
import sys

import numpy as np
import pytest

import cfrec_fast as cf
from adapters.outside import implicit_model, matrix_of
from adapters.wrapped_checks import answers_every_question, explains_like_its_library, survives_a_file
from cfrec_fast.errors import InputError

SETTINGS = {
    "als": {"factors": 6, "regularization": 2.0, "alpha": 1.5, "iterations": 60},
    "bpr": {"factors": 6, "learning_rate": 0.05, "iterations": 60},
}


@pytest.fixture(scope="module")
def matrix():
    """Square, so that its shape cannot tell that it was transposed. User 79 has nothing."""
    data = cf.generate(80, 80, 1_500)
    data = data.select(data.users < 79)
    return matrix_of(data, data.values.round())


@pytest.fixture(scope="module", params=SETTINGS)
def model(request, matrix):
    return implicit_model(request.param, matrix, **SETTINGS[request.param])


def test_explains_the_librarys_recommendation(model, matrix, device):
    wrapped = cf.wrap(model, matrix)
    explains_like_its_library(wrapped, model.user_factors @ model.item_factors.T, device)
    answers_every_question(wrapped, device)
    why = cf.Explainer(wrapped, device=device).explain()
    theirs = model.recommend(np.arange(79), matrix[:79], N=1)[0][:, 0]
    assert [one.item for one in why[:79]] == theirs.tolist()
    assert why[79].status == "no_history"


@pytest.mark.parametrize("protocol", ["warm", "scratch"])
def test_verify_retrains_a_copy(model, matrix, protocol, tmp_path):
    before = model.user_factors.copy(), model.item_factors.copy(), matrix.toarray()
    loaded = survives_a_file(cf.wrap(model, matrix), tmp_path / "model")
    checked = cf.verify(loaded, cf.Explainer(loaded).explain(range(12)), protocol=protocol)
    assert checked.esp >= (0.7 if loaded.kind == "implicit-als" else 0.3)
    assert all(map(np.array_equal, before, (model.user_factors, model.item_factors, matrix.toarray())))


@pytest.mark.parametrize("kind", SETTINGS)
def test_scratch_repeats_a_training_in_float64(kind, matrix):
    wrapped = cf.wrap(implicit_model(kind, matrix, **SETTINGS[kind], dtype=np.float64), matrix)
    again = wrapped.retrained(np.ones(matrix.nnz, bool), warm=False, epochs=None)
    np.testing.assert_allclose(again["user"], wrapped.weights["user"], atol=1e-5)


def test_als_in_float16(matrix):
    """As `to_cpu` gives it after training on a GPU."""
    model = implicit_model("als", matrix, **SETTINGS["als"])
    model.dtype = np.dtype(np.float16)
    model.user_factors, model.item_factors = model.user_factors.astype("f2"), model.item_factors.astype("f2")
    wrapped = cf.wrap(model, matrix)
    explains_like_its_library(wrapped, model.user_factors.astype("f4") @ model.item_factors.astype("f4").T)
    assert cf.verify(wrapped, cf.Explainer(wrapped).explain(range(12))).esp >= 0.7
    assert model.user_factors.dtype == np.float16


def test_als_objective_with_dislikes_and_stored_zeros(matrix):
    matrix = matrix.copy()
    matrix.data[::7] *= -1
    matrix.data[3::11] = 0
    model = implicit_model("als", matrix, **SETTINGS["als"])
    ours = cf.wrap(model, matrix).scorer("cpu").users.newton_step()[:, :6]
    np.testing.assert_allclose(ours, model.recalculate_user(np.arange(80), matrix), atol=1e-4)


def test_als_with_other_values(matrix):
    model = implicit_model("als", matrix, **SETTINGS["als"])
    with pytest.raises(InputError, match="trained on other values"):
        cf.wrap(model, matrix.sign())


def test_data_that_does_not_fit(model, matrix):
    shuffled = np.random.default_rng(0).permutation(80)
    for wrong in (matrix.T, matrix[shuffled], matrix[:, shuffled]):
        with pytest.raises(InputError, match="fits this data no better"):
            cf.wrap(model, wrong)
    with pytest.raises(InputError, match="80 users and 80 items, but the data has 70 and 80"):
        cf.wrap(model, matrix[:70])
    with pytest.raises(InputError, match="do not keep their data"):
        cf.wrap(model)
    with pytest.raises(InputError, match="no option 'loss'"):
        cf.wrap(model, matrix, loss="mse")


def test_a_long_tail_is_no_mismatch_but_a_mix_up_in_it_is():
    matrix = matrix_of(cf.generate(1_500, 3_000, 60_000, seed=7).compact())
    model = implicit_model("als", matrix, factors=32, regularization=3.0, iterations=8)
    cf.wrap(model, matrix)
    order = np.arange(1_500)
    order[::5] = np.roll(order[::5], 1)
    with pytest.raises(InputError, match="rows of other users"):
        cf.wrap(model, matrix[order])


def test_transposed_untrained_and_unknown(matrix):
    model = implicit_model("als", matrix[:50], factors=4, iterations=2)
    with pytest.raises(InputError, match="transposed"):
        cf.wrap(model, matrix[:50].T)
    with pytest.raises(InputError, match=r"cf\.wrap"):
        cf.Explainer(model)
    model.user_factors = None
    with pytest.raises(InputError, match="not been trained"):
        cf.wrap(model, matrix)
    with pytest.raises(InputError, match="no adapter for LogisticMatrixFactorization"):
        cf.wrap(pytest.importorskip("implicit.lmf").LogisticMatrixFactorization(), matrix)


def test_a_saved_model_explains_without_the_library(matrix, tmp_path):
    wrapped = cf.wrap(implicit_model("als", matrix, **SETTINGS["als"]), matrix)
    wrapped.save(tmp_path / "model")
    script = (
        "import sys; sys.modules['implicit'] = None; import cfrec_fast as cf; model = cf.load(sys.argv[1]);"
        "why = cf.Explainer(model).explain([0]); print(why[0]); cf.verify(model, why)"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    assert run.stdout.strip() == str(cf.Explainer(wrapped).explain([0])[0])
    assert "pip install implicit" in run.stderr
