"""What every wrapped model has to do."""

import pickle

import numpy as np

import cfrec_fast as cf


def answers(why):
    return [(one.item, one.removed, one.replacement) for one in why]


def explains_like_its_library(wrapped, scores, device="cpu"):
    """`scores` are the library's own, [users, items] in the order of the wrapped model's IDs."""
    data = wrapped.data
    users, items = np.indices(scores.shape).reshape(2, -1)
    assert np.abs(wrapped.predict(data.user_ids[users], data.item_ids[items]) - scores.ravel()).max() < 1e-4
    unseen = scores.copy()
    unseen[data.users, data.items] = -np.inf
    for method in ("refit", "accent"):
        why = cf.Explainer(wrapped, method, device=device).explain(data.user_ids[:20])
        assert [one.item for one in why] == data.item_ids[unseen[:20].argmax(1)].tolist()
        assert (why.sizes > 0).mean() >= 0.5


def answers_every_question(wrapped, device="cpu"):
    data, explainer = wrapped.data, cf.Explainer(wrapped, device=device, max_size=10)
    one = next(one for one in explainer.explain(data.user_ids[:6]) if one.removed)
    assert explainer.what_if(one.user, one.removed).items[0] == one.replacement
    assert explainer.what_if(one.user, []).items[0] == one.item
    assert explainer.explain([one.user], target=one.replacement)[0].replacement == one.replacement
    pushed = explainer.explain([one.user], item=one.item, top_n=1)[0]
    assert pushed.removed and explainer.what_if(one.user, pushed.removed).items[0] != one.item
    assert explainer.influence(one.user, [one.item]).shape == (1, len(data.history(one.user)))
    assert len(explainer.explain([])) == 0

    row = data.user_rows([one.user])[0]
    values = data.values[data.offsets[row] : data.offsets[row + 1]].tolist()
    history = dict(zip(data.history(one.user).tolist(), values, strict=True))
    alone = explainer.explain(histories={"new": history})
    among_others = explainer.explain(histories={"a": dict(list(history.items())[:3]), "new": history})
    assert alone[0].item is not None
    assert answers(alone)[0] == answers(among_others)[1]


def survives_a_file(wrapped, path):
    wrapped.save(path)
    users = wrapped.data.user_ids[:10]
    for other in (pickle.loads(pickle.dumps(wrapped)), loaded := cf.load(path)):
        assert other.fingerprint() == wrapped.fingerprint()
        assert answers(cf.Explainer(other).explain(users)) == answers(cf.Explainer(wrapped).explain(users))
    return loaded
