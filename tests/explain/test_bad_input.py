"""Bad input gets an error of the package's own that names the cause."""

import numpy as np
import pytest
import torch

import cfrec_fast as cf
from cfrec_fast.errors import DeviceError, InputError
from cfrec_fast.ops import info
from oracle_cases import Shape, fitted, model_of, random_data, random_weights

UNKNOWN = 98765
CALLS = {
    "predict user": lambda model, explainer: model.predict([UNKNOWN], [1]),
    "predict item": lambda model, explainer: model.predict([1], [UNKNOWN]),
    "recommend": lambda model, explainer: model.recommend([1, UNKNOWN]),
    "explain": lambda model, explainer: explainer.explain([UNKNOWN]),
    "item": lambda model, explainer: explainer.explain([1], item=UNKNOWN, top_n=3),
    "target": lambda model, explainer: explainer.explain([1], target=UNKNOWN),
    "candidates": lambda model, explainer: explainer.explain([1], candidates=[1, UNKNOWN]),
    "influence": lambda model, explainer: explainer.influence(1, [UNKNOWN]),
    "what_if user": lambda model, explainer: explainer.what_if(UNKNOWN, []),
    "what_if item": lambda model, explainer: explainer.what_if(1, [UNKNOWN]),
    "verify": lambda model, _: cf.verify(
        model, [{"user": UNKNOWN, "item": 1, "removed": [2], "replacement": 3}]
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_unknown_ids_are_named(call):
    with pytest.raises(InputError, match=str(UNKNOWN)):
        CALLS[call](fitted("MF"), cf.Explainer(fitted("MF")))


@pytest.mark.parametrize("hidden", [None, (5, 3)])
@pytest.mark.parametrize("fault", ["missing", "another shape", "nan", "inf", "text"])
def test_each_mismatched_weight_is_named(hidden, fault):
    shape = Shape(4, hidden)
    data, weights = random_data(shape), random_weights(shape)
    for name, tensor in weights.items():
        faulty = {other: t for other, t in weights.items() if other != name}
        if fault == "another shape":
            faulty[name] = torch.stack([tensor, tensor])
        elif fault != "missing":
            faulty[name] = "1, 2" if fault == "text" else torch.full_like(tensor, float(fault))
        with pytest.raises(InputError, match=name.removesuffix(".bias")):
            if hidden is None:
                cf.MF.from_weights(data, faulty, regularization=1.0)
            else:
                cf.NCF.from_weights(data, faulty, weight_decay=1e-3)


@pytest.mark.parametrize("hidden", [None, (5, 3)])
def test_weights_of_other_data(hidden):
    with pytest.raises(InputError, match="item"):
        model_of(random_data(Shape(4, hidden, items=100)), random_weights(Shape(4, hidden, items=101)))


@pytest.mark.parametrize("hidden", [None, (5, 3)])
def test_weights_in_any_form_are_copied(hidden):
    shape = Shape(4, hidden)
    data, weights = random_data(shape), random_weights(shape)
    arrays = {name: np.array(tensor.numpy(), np.float64, order="F") for name, tensor in weights.items()}
    parameters = {name: torch.nn.Parameter(tensor) for name, tensor in weights.items()}
    expected, model = model_of(data, arrays).fingerprint(), model_of(data, parameters)
    for tensor in weights.values():
        tensor.zero_()
    assert model.fingerprint() == expected


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        ("MF", "dim", 0),
        ("MF", "dim", 2.5),
        ("MF", "dim", 10**6),
        ("MF", "regularization", -1.0),
        ("MF", "regularization", float("nan")),
        ("NCF", "hidden", ()),
        ("NCF", "hidden", (4, 0)),
        ("NCF", "weight_decay", -1.0),
        ("NCF", "embedding_decay", float("inf")),
        ("NCF", "steps", -1),
        ("NCF", "batch_size", 0),
        ("NCF", "learning_rate", float("nan")),
    ],
)
def test_model_settings(kind, setting, value):
    with pytest.raises(InputError, match=f"{setting}|layer"):
        getattr(cf, kind)(**{setting: value}).fit(fitted("MF").data)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("method", "magic"),
        ("influence", "magic"),
        ("search", "magic"),
        ("k", 1),
        ("k", 10**6),
        ("max_size", 0),
        ("margin", -1.0),
        ("margin", float("nan")),
    ],
)
def test_explainer_settings(setting, value):
    with pytest.raises(InputError, match=setting):
        cf.Explainer(fitted("MF"), **{setting: value})


def test_questions_that_make_no_sense():
    model = fitted("MF")
    explainer, seen, top = cf.Explainer(model), model.data.history(1), model.recommend(1, 3).items
    for question in (
        {"item": top[0], "top_n": 0},
        {"item": top[0], "top_n": 2, "target": top[2]},
        {"target": top},  # three for one user
        {"removable": lambda ratings: ratings[:1] > 3},
    ):
        with pytest.raises(InputError):
            explainer.explain([1], **question)
    with pytest.raises(InputError):
        explainer.explain(histories={500: {seen[0]: float("nan")}})
    with pytest.raises(InputError, match=str(top[0])):
        explainer.what_if(1, [top[0]])
    with pytest.raises(InputError):
        model.predict([1, 2], [1, 2, 3])


@pytest.mark.parametrize("kind", ["MF", "NCF"])
def test_a_model_that_is_not_fitted(kind, tmp_path):
    model = getattr(cf, kind)()
    for use in (cf.Explainer, lambda m: m.recommend([1]), lambda m: m.save(tmp_path / "model")):
        with pytest.raises(cf.CfrecError, match="fit"):
            use(model)


def test_devices_that_cannot_be_used():
    with pytest.raises(cf.CfrecError, match="abacus"):
        cf.Explainer(fitted("MF"), device="abacus")
    if not (info()["cuda_built"] and info()["cuda_available"]):
        with pytest.raises(DeviceError, match="GPU" if info()["cuda_built"] else "buil"):
            cf.Explainer(fitted("MF"), device="cuda")
