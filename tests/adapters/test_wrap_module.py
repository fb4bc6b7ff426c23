import numpy as np
import pytest
import torch
from torch import nn

import cfrec_fast as cf
from adapters.outside import CappedNCF, PlainNCF, retrain_as_ncf
from adapters.wrapped_checks import answers, answers_every_question, explains_like_its_library
from cfrec_fast.errors import InputError
from cfrec_fast.ops import native as kernels
from cfrec_fast.ops.head import Head
from oracle_reference import reference_model


@pytest.fixture(scope="module")
def ratings():
    return cf.generate(60, 80, 1_500)


@pytest.fixture(scope="module")
def native(ratings):
    settings = {"weight_decay": 3e-3, "embedding_decay": 3e-3, "steps": 1_500, "learning_rate": 3e-3}
    return cf.NCF(5, (8, 4), **settings).fit(ratings, device="cpu")


@pytest.fixture(scope="module", params=[PlainNCF, CappedNCF])
def wrapped(native, request):
    module = request.param(native.weights)
    wrapped = cf.wrap(module, native.data, weight_decay=3e-3, retrain=retrain_as_ncf(native))
    assert runs_natively(wrapped) == (request.param is PlainNCF)
    return wrapped


def runs_natively(wrapped):
    return isinstance(wrapped.scorer(torch.device("cpu")).users.head, Head)


class Factors(nn.Module):
    """Indexed by the IDs themselves, with a padding row, a bare parameter, a sparse table and dropout."""

    def __init__(self, finish=None):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.user = nn.Parameter(0.1 * torch.randn(100, 5, generator=generator))
        self.user_bias = nn.Embedding.from_pretrained(torch.zeros(100, 1), freeze=False, padding_idx=0)
        self.item = nn.Embedding.from_pretrained(0.1 * torch.randn(100, 5, generator=generator), freeze=False)
        self.dropout, self.finish = nn.Dropout(1e-9), finish or nn.Identity()

    def forward(self, users, items):
        products = self.dropout(self.user[users, :] * self.item(items.long()))
        return self.finish(products.sum(1, keepdim=True) + self.user_bias(users))


def train(module, data, loss, rate=0.2, steps=300):
    users, items = torch.tensor(data.user_ids[data.users]), torch.tensor(data.item_ids[data.items])
    optimizer = torch.optim.Adam(module.parameters(), lr=rate, weight_decay=2e-3 if loss == "mse" else 3e-4)
    generator = torch.Generator().manual_seed(0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        scores = module(users, items)[:, 0]
        negatives = module(users, torch.randint(1, 81, items.shape, generator=generator))[:, 0]
        optimizer.zero_grad()
        if loss == "mse":
            (scores - torch.tensor(data.values)).square().mean().backward()
        elif loss == "bpr":
            nn.functional.softplus(negatives - scores).mean().backward()
        else:
            (-(scores.log() + (1 - negatives).log()).mean() / 2).backward()
        optimizer.step()
        schedule.step()
    return module


def all_scores(module, users, items):
    with torch.no_grad():
        return module(*torch.cartesian_prod(torch.tensor(users), torch.tensor(items)).T).view(len(users), -1)


def test_explains_the_modules_recommendation(wrapped, native, device):
    scores = all_scores(PlainNCF(native.weights), np.arange(60), np.arange(native.data.n_items))
    explains_like_its_library(wrapped, scores.numpy(), device)
    answers_every_question(wrapped, device)


@pytest.mark.parametrize("scope", ["pair", "user"])
def test_same_sets_as_the_native_path(wrapped, native, scope, device, monkeypatch):
    monkeypatch.setattr(kernels, "working_memory", lambda _: 200_000)  # so that the work comes in pieces
    ours, theirs = (cf.Explainer(one, "accent", influence=scope, device=device) for one in (wrapped, native))
    assert answers(ours.explain()) == answers(theirs.explain())
    np.testing.assert_allclose(ours.influence(3, [1, 2]), theirs.influence(3, [1, 2]), atol=2e-4)


def test_in_inference_mode(wrapped, native):
    expected = answers(cf.Explainer(wrapped).explain([1, 2]))
    with torch.inference_mode():
        again = cf.wrap(wrapped._module, native.data, weight_decay=3e-3)
        assert answers(cf.Explainer(again).explain([1, 2])) == expected


def test_only_a_converged_module_goes_without_an_anchor(native):
    shaken = dict(native.weights, user_mlp=native.weights["user_mlp"].roll(1, 0))
    assert not cf.wrap(PlainNCF(shaken), native.data, weight_decay=3e-3, check_data=False).converged
    reference = reference_model("ncf-converged")
    assert cf.wrap(PlainNCF(reference.weights), reference.data, weight_decay=1e-3).converged


def test_refit_holds(wrapped):
    why = cf.Explainer(wrapped).explain(wrapped.data.user_ids[:12])
    assert cf.verify(wrapped, why).esp >= 0.6


@pytest.mark.parametrize(
    ("loss", "finish"), [("mse", None), ("bpr", None), ("bpr", nn.ELU()), ("bce", nn.Sigmoid())]
)
def test_losses(ratings, loss, finish):
    module = train(Factors(finish), ratings, loss)
    before = [tensor.clone() for tensor in module.parameters()]
    wrapped = cf.wrap(
        module, ratings, loss=loss, retrain=lambda copy, data: train(copy, data, loss, 0.02, 100)
    )
    why = cf.Explainer(wrapped, max_size=10).explain(ratings.user_ids[:16])
    checked = cf.verify(wrapped, why, group=8)
    assert checked.displaced.mean() > max(0.5, checked.placebo)
    assert module.training and all(map(torch.equal, before, module.parameters()))
    assert all(tensor.requires_grad for tensor in module.parameters())
    scores = all_scores(module, ratings.user_ids, ratings.item_ids)
    expected = scores.logit() if loss == "bce" else scores
    np.testing.assert_allclose(wrapped.predict(1, ratings.item_ids), expected[0], atol=1e-4)
    if loss == "mse":
        assert wrapped.penalty == pytest.approx(len(ratings) * 2e-3 / 2, rel=0.1)


class Layered(Factors):
    def __init__(self, score):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.user_bias.weight.data.normal_()
            self.a, self.b, self.c, self.out = (
                nn.Linear(10, 7),
                nn.Linear(7, 7),
                nn.Linear(5, 5),
                nn.Linear(7, 1),
            )
            self.norm = nn.BatchNorm1d(7)
            self.norm.running_var.uniform_(0.5, 2)
        self.score = score

    def forward(self, users, items):
        user, item = 10 * self.user[users], 10 * self.item(items)
        return self.score(self, self.a(torch.cat([item, user], 1)), user, item) + self.user_bias(users)


FORMS = {  # whether it is a native head, and the score from the first layer and the two vectors
    "one layer": (True, lambda m, z, user, item: m.out(z.relu())),
    "in place": (True, lambda m, z, user, item: m.out(nn.ReLU(True)(m.b(torch.relu_(z))))),
    "batch norm": (True, lambda m, z, user, item: m.out(m.b(m.norm(z).relu()).relu())),
    "item tower": (True, lambda m, z, user, item: (user * m.c(item).relu()).sum(1, keepdim=True)),
    "ending in a ReLU": (True, lambda m, z, user, item: (m.out(z.relu())[:, 0] + 1).relu()[:, None]),
    "user tower": (False, lambda m, z, user, item: (m.c(user).relu() * item).sum(1, keepdim=True)),
    "one vector, two halves": (False, lambda m, z, user, item: m.out(z.relu()) + (user * item)[:, :1]),
    "residual": (False, lambda m, z, user, item: m.out((h := z.relu()) + m.b(h).relu())),
    "transposed": (False, lambda m, z, user, item: m.out(z.T.relu().T)),
    "tanh": (False, lambda m, z, user, item: m.out(z.tanh())),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_networks(form, ratings, device):
    is_native, score = FORMS[form]
    module = Layered(score).eval()
    wrapped = cf.wrap(module, ratings, weight_decay=1e-3, check_data=False)
    assert runs_natively(wrapped) == is_native
    scores = all_scores(module, ratings.user_ids, ratings.item_ids)
    np.testing.assert_allclose(wrapped.predict(4, ratings.item_ids), scores[3], atol=1e-4)
    scores[torch.tensor(ratings.users), torch.tensor(ratings.items)] = -torch.inf
    why = cf.Explainer(wrapped, "accent", device=device).explain()
    chosen = ratings.item_rows([one.item for one in why])
    torch.testing.assert_close(scores[np.arange(len(scores)), chosen], scores.amax(1))


class Graph(Factors):
    def forward(self, users, items):
        return super().forward(users, items)[:, 0] + (self.user.mean(0) * self.item(items)).sum(1)


class Propagating(Factors):
    def forward(self, users, items):
        return ((self.user + self.item.weight)[users] * self.item(items)).sum(1)


class Sequential(Factors):
    def forward(self, sequences, lengths, items):
        return self.item(sequences).mean(1) * self.item(items)


@pytest.mark.parametrize(
    ("module", "options", "cause"),
    [
        (Graph(), {}, "other users' vectors"),
        (Propagating(), {}, "graph model"),
        (Sequential(), {}, "sequential model"),
        (Factors(), {}, "fits this data no better"),
        (Factors(lambda scores: scores - scores[:1]), {}, "scores differ"),
        (Factors(), {"loss": "hinge"}, "Name the loss"),
        (Factors(), {"user_tables": "item"}, "user_tables must name"),
        (Factors(), {"weight_decay": -1}, "weight_decay must be"),
    ],
)
def test_refusals(module, options, cause, ratings):
    with pytest.raises(InputError, match=cause):
        cf.wrap(module, ratings, **options)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_what_a_module_cannot_do(native, wrapped, tmp_path):
    with pytest.raises(InputError, match="too few rows for the data's 70 users"):
        cf.wrap(PlainNCF(native.weights), cf.generate(70, 80, 1_500))
    with pytest.raises(cf.CfrecError, match="holds no code"):
        wrapped.save(tmp_path / "model")
    with pytest.raises(InputError, match="TorchScript"):
        cf.wrap(torch.jit.script(PlainNCF(native.weights)), native.data)
    bare = cf.wrap(PlainNCF(native.weights), native.data)
    with pytest.raises(cf.CfrecError, match="retrain=function"):
        cf.verify(bare, cf.Explainer(bare, "accent").explain([1]))
