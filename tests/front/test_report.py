import html
import re
import shutil

import numpy as np
import pytest

import cfrec_fast as cf
from cfrec_fast.cli import main
from cfrec_fast.errors import InputError
from cfrec_fast.models.file import MODELS
from cfrec_fast.report.overview import drivers, size_histogram

pytest.importorskip("jinja2")

MARKUP = "</script><img src=x onerror=document.title=1>\"'{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline, and fails if it asks for anything or reports an error."""
    page, troubles = browser.new_page(offline=True), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.url.endswith("report.html") or troubles.append(request.url))

    def write_and_open(model, why, **options):
        cf.write_report(model, why, tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield write_and_open
    page.close()
    assert not troubles


def listed_users(path):
    return [int(user) for user in re.findall(r"<h3>User (\d+)</h3>", path.read_text())]


def test_the_overview_counts_every_set():
    sets = [(7, [1, 2]), (8, [1]), (8, [1, 3, 2]), (9, [])]
    why = cf.read_explanations(
        [{"user": 1, "item": item, "removed": s, "replacement": 5} for item, s in sets]
    )
    assert [(each.item, each.count, each.leads_to) for each in drivers(why)] == [
        (1, 3, 8),
        (2, 2, 7),
        (3, 1, 8),
    ]
    histogram = size_histogram(np.array([0, 1, 1, 3, 10, 14, 16]))
    assert histogram[:3] + histogram[-2:] == [("1", 2), ("2", 0), ("3", 1), ("10–14", 2), ("15–16", 1)]


def test_a_card_shows_the_set_its_influence_and_both_lists(visit, model, explainer):
    why = next(why for why in explainer.explain() if why.status == "found" and 1 < len(why.removed) < 8)
    page, title = visit(model, explainer.explain([why.user])), model.data.title
    old, new = explainer.influence(why.user, [why.item, why.replacement])
    on_lead = dict(zip(model.data.history(why.user), old - new, strict=True))
    shown = zip(
        *(page.locator(f".causes {part}").all_inner_texts() for part in (".clip", ".number")), strict=True
    )
    assert dict(shown) == {title(item): f"{on_lead[item]:+.3f}" for item in why.removed}
    assert page.locator(".causes .bar i").first.bounding_box()["width"] > 20
    before, after = (ranking.locator(".clip").all_inner_texts() for ranking in page.locator(".ranking").all())
    assert before[:5] == list(map(title, model.recommend(why.user, 5).items))
    assert after[0] == title(why.replacement)


def test_search_filter_and_paging(visit, model, explainer):
    why = explainer.explain()
    page = visit(model, why)
    cards = page.locator("article:not([hidden]) h3")
    assert cards.count() == 25
    page.click("#more")
    assert cards.count() == len(why)
    page.fill("#search", "12")
    assert cards.all_text_contents() == ["User 12"]
    page.fill("#search", "no such title")
    assert page.inner_text("#count") == f"0 of {len(why)} match."
    page.locator(".drivers button").first.click()
    assert int(page.inner_text("#count").split()[0]) >= drivers(why)[0].count
    page.fill("#search", "")
    page.select_option("#status", "found")
    assert page.inner_text("#count") == f"{why.summary().statuses['found']} of {len(why)} match."


def test_titles_and_ids_stay_text(visit, model):
    data = model.data
    users = np.char.add(MARKUP, data.user_ids[data.users].astype(str))
    titles = {item: f"{MARKUP}{item}" for item in data.item_ids}
    marked = cf.MF(dim=4, regularization=3).fit(
        cf.Interactions.from_arrays(users, data.item_ids[data.items], data.values, titles=titles)
    )
    page = visit(marked, cf.Explainer(marked).explain())
    assert page.locator("img").count() == 0
    assert page.title() == "Why these recommendations"
    for part in ("h3", ".claim", ".causes .clip", ".ranking .clip", ".drivers .clip"):
        assert MARKUP in page.locator(part).first.text_content()
    assert MARKUP in page.locator(".drivers .clip").first.get_attribute("title")


def test_a_large_run_is_sampled_and_says_so(model, explainer, tmp_path):
    many = explainer.explain()[np.arange(100_000) % model.data.n_users]
    cf.write_report(model, many, tmp_path / "report.html", sample=40)
    assert "a sample of 40 of the 100,000 explanations" in (tmp_path / "report.html").read_text()
    assert len(listed_users(tmp_path / "report.html")) == 40


def test_the_sample_holds_the_users_asked_for_and_those_verified(model, explainer, tmp_path):
    why, path = explainer.explain(), tmp_path / "report.html"
    verification = cf.verify(model, why, sample=6)
    cf.write_report(model, why, path, verification=verification, users=[77], sample=7)
    assert listed_users(path)[0] == 77
    assert set(listed_users(path)) >= {each.user for each in why[verification.indices]}
    assert path.read_text().count(">holds when retrained") == verification.holds.sum()
    assert re.search(rf"<b>{100 * verification.esp:.3g}%</b>hold when retrained", path.read_text())
    assert "placebo" in path.read_text()


def test_every_kind_of_question_gets_a_page(model, explainer, tmp_path):
    top, history = model.recommend(1, 9).items, model.data.history(1)
    for question in (
        {"users": []},
        {"users": [1], "candidates": history},
        {"users": [1], "candidates": top[1:]},
        {"users": [1], "item": top[7]},
        {"users": [1], "target": top[1], "certify": True},
        {"histories": {1000: {item: 1 + item % 5 for item in history}}},
    ):
        why = explainer.explain(**question)
        cf.write_report(model, why, tmp_path / "report.html")
        assert listed_users(tmp_path / "report.html") == [each.user for each in why]


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_gets_a_page(kind, model, tmp_path):
    other = MODELS[kind](dim=4, **{"ncf": {"steps": 50}, "fm": {"sweeps": 20}}.get(kind, {})).fit(model.data)
    item, replacement = other.recommend(1, 2).items
    why = [{"user": 1, "item": item, "removed": model.data.history(1)[:2], "replacement": replacement}]
    cf.write_report(other, why, tmp_path / "report.html")
    assert model.data.title(model.data.history(1)[1]) in html.unescape((tmp_path / "report.html").read_text())


def test_top_lists_need_the_candidates_that_a_file_cannot_hold(model, explainer, tmp_path):
    explainer.explain([1], candidates=range(1, 50)).write(tmp_path / "why.jsonl")
    with pytest.raises(InputError, match="same candidates"):
        cf.write_report(model, tmp_path / "why.jsonl", tmp_path / "report.html")


def test_explanations_of_another_model_are_refused(model, tmp_path):
    stranger = model.recommend(1, 3).items.tolist()
    why = [{"user": 1, "item": stranger[0], "removed": stranger[2:], "replacement": stranger[1]}]
    with pytest.raises(InputError, match="Give the model that made"):
        cf.write_report(model, why, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_the_command(model_file, explainer, tmp_path):
    why, page = tmp_path / "why.parquet", tmp_path / "report.html"
    explainer.explain().write(why)
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(model_file), str(why), "-o", str(page), "--verify", "3", "--user", "9"])
    assert listed_users(page)[0] == 9
    assert "ESP of 3 checked" in page.read_text()
