"""`cfrec reproduce`, shrunk to seconds."""

import csv
import json
from dataclasses import replace

import numpy as np
import pyarrow.csv
import pytest

import cfrec_fast as cf
from cfrec_fast import progress
from cfrec_fast.cli import main
from cfrec_fast.errors import InputError
from cfrec_fast.evaluate.paper import experiments, plan, sources
from cfrec_fast.evaluate.paper.claim import trend
from cfrec_fast.evaluate.paper.experiments import Experiments
from cfrec_fast.report.paper_tables import figure_rows, markdown

TINY = plan.Setting("published", users=3, ncf_steps=30, fm_sweeps=10, t2=1)


@pytest.fixture(scope="module")
def source():
    return sources.Source("MovieLens", "Generated.", *cf.random_split(cf.generate(25, 40, 250), 0.1))


@pytest.fixture(scope="module")
def finished(source, tmp_path_factory):
    studies = plan.studies(source, None)[:3]
    return studies, Experiments(tmp_path_factory.mktemp("work"), TINY, "cpu").run(studies)


def cfrec(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["reproduce", *map(str, arguments)])
    return stop.value.code


def test_the_figures_are_those_of_the_public_functions(source, finished):
    studies, rows = finished
    study = studies[2]
    model, users = study.train(TINY, "cpu"), study.users(TINY)
    why = cf.Explainer(model, "accent", device="cpu").explain(users) + cf.Explainer(
        model, device="cpu"
    ).explain(users)
    verdicts = cf.verify(model, why, protocol="published", steps=30, group=10, device="cpu")
    for row, own in zip(rows[-2:], (verdicts[:3], verdicts[3:]), strict=True):
        assert (row["dim"], row["esp"], row["explained"]) == (8, own.esp, own.explained)
        assert (row["placebo"], row["rmse"]) == (own.placebo, cf.accuracy(model, source.test).rmse)


def test_influence_kept_for_the_largest_k_gives_the_sets_of_db_fm(finished, tmp_path):
    study = finished[0][1]
    model, users = study.train(TINY, "cpu"), study.users(TINY)
    influence = Experiments(tmp_path, TINY, "cpu")._data_influence(study, model)
    direct = cf.Explainer(model, "db-fm", steps=1, device="cpu").explain(users)
    assert direct.sizes.any()
    assert cf.Explainer(model, "db-fm", influence=influence, device="cpu").explain(users) == direct


def test_an_interrupted_run_continues(finished, tmp_path, monkeypatch):
    (studies, rows), work = finished, Experiments(tmp_path, TINY, "cpu")
    asked, influence = [], experiments._influence

    def interrupt(task, done, total):
        if task == "Data-based influence" and done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listen(interrupt):
        work.run(studies)
    assert [work.is_done(study) for study in studies] == [True, False, False]
    monkeypatch.setattr(experiments, "_train", None)
    monkeypatch.setattr(experiments, "_influence", lambda *given: asked.append(given) or influence(*given))
    assert json.dumps(work.run(studies)) == json.dumps(rows)
    assert len(asked) == 1
    assert not replace(work, setting=replace(TINY, users=4)).is_done(studies[0])


def test_a_cluster_gives_the_local_figures(finished, tmp_path):
    distributed = pytest.importorskip("distributed")
    studies, rows = finished
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "protocol": "tcp://"}
    options |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with distributed.Client(host="127.0.0.1", **options, set_as_default=False) as client:
        assert json.dumps(Experiments(tmp_path, TINY, "cpu", client).run(studies)) == json.dumps(rows)


def test_the_verdict_on_the_papers_claim(source, finished):
    others = [row for row in finished[1] if row["model"] == "FM" or row["dim"] == 16]
    rows = [
        row | {"dim": dim, "training_mse": 1 / dim, "rmse": dim, "esp": 1 / dim}
        for row in figure_rows(others)
        for dim in (8, 20, 24)
    ]
    others = [row | {"training_mse": 1 / 16, "rmse": 16, "esp": 1 / 16} for row in others]
    page = markdown(others + rows, [source], TINY)
    # 100/24 - 100/8 on an exact line. The held-out cell is from numpy.polyfit.
    assert "| ACCENT, ESP in points | -8.3 [-8.3, -8.3]: harder | +8.5 [+1.3, +15.8]: easier |" in page


def test_the_interval_of_a_trend_covers_the_truth():
    rng, errors = np.random.default_rng(0), np.linspace(0.3, 0.5, 6)
    trends = [trend(errors, 10 * errors + rng.normal(size=6)) for _ in range(400)]
    assert 0.92 < np.mean([each.low < -2 < each.high for each in trends]) < 0.98
    assert trend([1, 2, 3, 4], [1, 2, 2, 1]).verdict(-1) == "undecided"
    assert trend([1, 2, 3], [1, 1, 1]) == (0, 0, 0)
    assert np.isnan(trend([1, 2, 3], [1, np.nan, 2]).change)


def test_the_command(source, tmp_path, monkeypatch, capsys):
    image = pytest.importorskip("matplotlib.image")
    monkeypatch.setattr(plan, "QUICK", replace(TINY, users=2))
    monkeypatch.setattr(plan, "FIGURE_DIMS", (8, 16))
    pyarrow.csv.write_csv(source.train.to_arrow(), ratings := tmp_path / "ratings.csv")
    arguments = "--quick", "--movielens", ratings, "--yelp", ratings, "-o", (out := tmp_path / "out")

    assert cfrec(*arguments) == 0
    printed = capsys.readouterr()
    assert "5 of 5 models are left to judge: about" in printed.err
    assert printed.out == (out / "results.md").read_text("utf-8")
    assert (
        "a substitute for the paper's subset" in printed.out and "10 users share a retraining" in printed.out
    )
    table = list(csv.DictReader((out / "table2.csv").read_text().splitlines()))
    assert len(table) == 2 * 5 * 3
    assert (table[0]["method"], table[0]["paper_esp"], table[-1]["paper_esp"]) == ("accent", "0.54", "")
    assert all(image.imread(out / f"figure{n}.png").std() > 0 for n in (2, 3))
    assert cfrec(*arguments, "--estimate") == 0
    assert "0 of 5 models" in capsys.readouterr().out

    for bad, cause in ((("--protocol", "scratch"), "protocol"), (("--yelp", out), "no Yelp ratings")):
        assert cfrec(*arguments, *bad) == 2
        assert cause in capsys.readouterr().err


def test_warm_gets_a_model_that_stands_still(source):
    model = plan.studies(source, None)[2].train(replace(TINY, protocol="warm"), "cpu")
    assert cf.verify(model, cf.Explainer(model, "accent").explain(), group=25).placebo <= 0.1


def test_the_public_data_sets(shared):
    movielens = sources.movielens(shared / "data" / "ml-100k", 0)
    assert (len(movielens.train), movielens.train.n_users) == (61_073, 452)
    assert 0.2 < len(movielens.test) / len(movielens.train) < 0.25
    assert not np.isin(movielens.test.history(1), movielens.train.history(1)).any()
    assert sources.yelp(shared / "data" / "yelp-core40", 0).description.startswith(
        "yelp-core40, a substitute"
    )


def test_a_setting_is_checked():
    with pytest.raises(InputError, match="users"):
        plan.Setting(users=0)
