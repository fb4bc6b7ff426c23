import copy
import html
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import cfrec_fast as cf
from cfrec_fast.cli import main
from cfrec_fast.errors import InputError
from cfrec_fast.models.file import MODELS
from cfrec_fast.report.overview import drivers, size_histogram
from cfrec_fast.results.columns import with_columns

pytest.importorskip("jinja2")

MARKUP = "</script><img src=x onerror=document.title=1>\"'{{7*7}}"


@pytest.fixture(scope="module")
def model():
    return cf.MF(dim=8, regularization=3).fit(cf.generate(120, 100, 3600), device="cpu")


@pytest.fixture(scope="module")
def explainer(model):
    return cf.Explainer(model, device="cpu")


@pytest.fixture(scope="module")
def why(explainer):
    return explainer.explain()


@pytest.fixture(scope="module")
def verification(model, why):
    return cf.verify(model, why, sample=6)


def changed(why, **columns):
    table = with_columns(why.table, **{name: pa.array([value] * len(why)) for name, value in columns.items()})
    return cf.Explanations(table)


def shown(page):
    return [int(text.split()[1]) for text in page.locator("article h3").all_text_contents()]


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
        page.goto("about:blank")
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
    assert [(each.item, len(each.positions), each.leads_to) for each in drivers(why)] == [
        (1, 3, 8),
        (2, 2, None),
        (3, 1, None),
    ]
    histogram = size_histogram(np.array([0, 1, 1, 3, 10, 14, 16]))
    assert histogram[:3] + histogram[-2:] == [("1", 2), ("2", 0), ("3", 1), ("10–14", 2), ("15–16", 1)]


def test_a_card_shows_the_set_its_influence_and_both_lists(visit, model, explainer, why):
    one = next(one for one in why if one.status == "found" and 1 < len(one.removed) < 8)
    page, title = visit(model, explainer.explain([one.user])), model.data.title
    old, new = explainer.influence(one.user, [one.item, one.replacement])
    on_lead = dict(zip(model.data.history(one.user), old - new, strict=True))
    rows = page.locator(".causes li").all()
    assert {row.locator("bdi").inner_text(): row.get_attribute("title").split()[0] for row in rows} == {
        title(item): f"{on_lead[item]:+.3f}" for item in one.removed
    }
    assert page.locator(".causes .bar i").first.bounding_box()["width"] > 20
    before, after = (ranking.locator("bdi").all_inner_texts() for ranking in page.locator(".ranking").all())
    assert before[:5] == list(map(title, model.recommend(one.user, 5).items))
    assert after[0] == title(one.replacement)


def test_amber_bars_have_a_legend(visit, model):
    item, replacement = model.recommend(1, 2).items
    page = visit(
        model, [{"user": 1, "item": item, "removed": model.data.history(1), "replacement": replacement}]
    )
    assert page.locator(".bar .against").count() > 0
    assert "favours the other one" in page.inner_text(".legend")


def test_every_user_is_found_or_named_as_absent(visit, model, why):
    page = visit(model, why[1:], sample=5)
    assert len(shown(page)) == 25
    outside = shown(page)[-1]
    for typed in (
        f"{outside}",
        f"User {outside} ",
        "".join(chr(0xFF10 + int(digit)) for digit in str(outside)),
    ):
        page.fill("[name=user]", typed)
        assert shown(page) == [outside]
    assert f"--user {outside}" in page.inner_text("article")
    page.fill("[name=user]", "1")
    assert (shown(page), page.inner_text("#count")) == ([], "User 1 is not in these results.")


def test_a_driver_shows_exactly_its_users_and_back_undoes_it(visit, model, why):
    page = visit(model, why, sample=5)
    page.fill("[name=user]", "12")
    for at, driver in enumerate(drivers(why)[:2]):
        page.locator(".drivers button").nth(at).press("Enter")
        assert page.evaluate("document.activeElement.name") == "driver"
        if page.is_visible("#more"):
            page.click("#more")
        assert sorted(shown(page)) == [one.user for one in why if driver.item in one.removed]
    page.go_back()
    assert page.input_value("select[name=driver]") == "0"
    assert page.inner_text("#count") == f"{len(drivers(why)[0].positions)} of 120 match."
    page.go_back()
    page.reload()
    assert (page.input_value("[name=user]"), page.input_value("select[name=driver]")) == ("12", "")
    assert shown(page) == [12]


def test_show_more_keeps_the_keyboards_place(visit, model, why):
    page = visit(model, why, sample=5)
    page.press("#more", "Enter")
    assert sorted(shown(page)) == list(range(1, 121))
    assert page.inner_text(":focus h3") == f"User {shown(page)[25]}"


def test_users_without_a_set_are_all_listed_with_their_cause(visit, model, why):
    none = why[why.sizes > 0][:9].table.to_pylist()
    for row, cause in zip(none, ["size_limit"] * 6 + ["short_history"] * 3, strict=True):
        row.update(removed=[], status="none", cause=cause)
    page = visit(model, none + why[why.sizes > 0][9:12].table.to_pylist(), sample=2)
    assert page.locator(".tile").first.inner_text().startswith("3 of 12\nusers have an explanation")
    page.select_option("select[name=outcome]", "none")
    assert sorted(shown(page)) == [row["user"] for row in none]
    page.click(".missing button:has-text('Too short a history')")
    assert sorted(shown(page)) == [row["user"] for row in none[6:]]
    assert all("Too short a history" in text for text in page.locator("article").all_inner_texts())
    assert not re.search("short_history|size_limit|ESP|placebo", page.inner_text("body"))


def test_titles_are_found_as_people_type_them_and_fit_a_phone(visit, model, why):
    some = why[why.sizes > 0][:6]
    title = "Ocean\u2019s \uff25leven, Amélie and " + "a very long subtitle " * 6 + "x" * 60
    page = visit(
        copy.copy(model).adopt(model.data.with_titles({some[0].removed[0]: title}), model.weights), some
    )
    for typed in ("ocean's eleven", "AMELIE ocean\u2019s"):
        page.fill("[name=words]", typed)
        assert shown(page) == [
            one.user for one in some if some[0].removed[0] in (one.item, one.replacement, *one.removed)
        ]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    cut = "(all) => all.filter(({parentElement: box}) => box.scrollWidth > box.clientWidth + 1).length"
    assert page.eval_on_selector_all(".causes bdi, .ranking bdi, .drivers bdi", cut) == 0
    page.fill("[name=words]", "recommended")
    assert shown(page) == []


def test_claims_and_confidence_are_in_plain_words(visit, model, why):
    some = why[why.sizes > 1][:2]
    page = visit(model, changed(some, confidence=0.93, resurfaces=True))
    assert "93%\nare expected to come true" in page.inner_text(".tiles")
    assert all(
        words in page.inner_text("article") for words in ("93% sure", "If retrained", "would itself be")
    )
    page = visit(model, changed(some, claim="rescored", confidence=1.0, smallest=True))
    assert all(
        words in page.inner_text("article") for words in ("Confirmed", "are removed", "No shorter one")
    )
    assert "retrained" not in page.inner_text("body")


def test_titles_and_ids_stay_text(visit, model):
    data = model.data
    users = np.char.add(MARKUP, data.user_ids[data.users].astype(str))
    titles = {item: f"{MARKUP}{item}" for item in data.item_ids}
    marked = cf.MF(dim=4, regularization=3).fit(
        cf.Interactions.from_arrays(users, data.item_ids[data.items], data.values, titles=titles)
    )
    page = visit(marked, cf.Explainer(marked).explain(), sample=5)
    assert page.locator("img").count() == 0
    assert MARKUP in page.locator("h3").last.text_content()
    assert page.title() == "Why these recommendations"
    for part in (
        "h3",
        ".claim",
        ".causes bdi",
        ".ranking bdi",
        ".drivers bdi",
        "[name=driver] option + option",
    ):
        assert MARKUP in page.locator(part).first.text_content()


def test_a_large_run_is_sampled_and_says_so(model, explainer, tmp_path):
    many = explainer.explain()[np.arange(100_000) % model.data.n_users]
    cf.write_report(model, many, tmp_path / "report.html", sample=40)
    assert "40 of the 100,000 are shown in full" in (tmp_path / "report.html").read_text()
    assert len(listed_users(tmp_path / "report.html")) == 40


def test_the_sample_holds_the_users_asked_for_and_those_verified(model, why, verification, tmp_path):
    path = tmp_path / "report.html"
    cf.write_report(model, why, path, verification=verification, users=[77], sample=7)
    assert listed_users(path)[0] == 77
    assert set(listed_users(path)) >= {each.user for each in why[verification.indices]}
    held, sets = verification.holds.sum(), np.count_nonzero(verification.sizes)
    assert f"<b>{held} of {sets}</b> came true" in path.read_text()


def test_verdicts_follow_the_content_and_not_the_position(model, why, verification, tmp_path):
    path, verdicts = tmp_path / "report.html", replace(verification, holds=np.arange(6) % 2 == 0)
    why[::-1].write(tmp_path / "why.csv")
    cf.write_report(model, tmp_path / "why.csv", path, verification=verdicts, sample=6)
    cards = dict(re.findall(r"<h3>User (\d+)</h3>(.*?)</header>", path.read_text(), re.DOTALL))
    for user, holds, size in zip(verdicts.users, verdicts.holds, verdicts.sizes, strict=True):
        assert ("Came true" in cards[str(user)], "Did not" in cards[str(user)]) == (
            holds and size > 0,
            not holds and size > 0,
        )
    with pytest.raises(InputError, match="other explanations"):
        cf.write_report(model, cf.random_sets(model, why), path, verification=verification)
    with pytest.raises(InputError, match="another model"):
        cf.write_report(model, why, path, verification=replace(verification, fingerprint="m0"))


def test_every_kind_of_question_gets_a_page(model, explainer, tmp_path):
    top, history = model.recommend(1, 9).items, model.data.history(1)
    for question in (
        {"users": []},
        {"users": [1, 9999]},
        {"users": [1, 2], "candidates": {1: top[1:], 2: top}},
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
    quick = {"ncf": {"dim": 4, "steps": 50}, "fm": {"dim": 4, "sweeps": 20}, "ease": {}}
    other = MODELS[kind](**quick.get(kind, {"dim": 4})).fit(model.data)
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


def test_a_model_is_known_by_its_fingerprint_or_else_by_what_it_recommends(model, why, tmp_path):
    other, path = cf.MF(dim=4, regularization=1).fit(model.data), tmp_path / "report.html"
    for given, message in ((model.fingerprint(), "made by another model"), (None, "does not recommend")):
        with pytest.raises(InputError, match=message):
            cf.write_report(other, changed(why, fingerprint=given), path)
        cf.write_report(model, changed(why, fingerprint=given), path, sample=1)


def test_rescored_and_folded_in_rows_without_a_fingerprint_are_put_to_the_model(model, explainer, tmp_path):
    histories = {1000: {item: 1 + item % 5 for item in model.data.history(1).tolist()}}
    folded, path = explainer.explain(histories=histories), tmp_path / "report.html"
    both = changed(folded + cf.Explainer(model, claim="rescored").explain(), fingerprint=None)
    cf.write_report(model, both, path, users=[1000], sample=1)
    assert "Afterwards" in path.read_text()
    last = model.recommend(1000, 30, histories=histories).items[-1]
    with pytest.raises(InputError, match="does not recommend"):
        cf.write_report(model, changed(folded, fingerprint=None, item=last), path)


def test_a_model_that_cannot_estimate_still_gets_its_cards(model, why, tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise InputError("no estimates")

    monkeypatch.setattr("cfrec_fast.report.cards.Explainer", refuse)
    cf.write_report(model, why[why.sizes > 0][:2], tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert (text.count("Their list now"), text.count("Afterwards")) == (2, 0)


def test_each_row_is_shown_among_its_own_candidates(model, explainer, tmp_path):
    top = model.recommend(1, 30).items
    both = explainer.explain([1], candidates=top[5:]) + explainer.explain([1], candidates=top[10:])
    cf.write_report(
        model, changed(both, fingerprint=None), tmp_path / "report.html", candidates=both.candidates
    )
    firsts = re.findall(
        r"Their list now.*?<bdi>(.*?)</bdi>", (tmp_path / "report.html").read_text(), re.DOTALL
    )
    assert (
        list(map(html.unescape, firsts)) == [model.data.title(one.item) for one in both if one.removed] != []
    )


def test_the_command(model, explainer, tmp_path):
    model.save(model_file := tmp_path / "model.safetensors")
    why, page = tmp_path / "why.parquet", tmp_path / "report.html"
    explainer.explain().write(why)
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "report",
                str(model_file),
                str(why),
                "-o",
                str(page),
                "--verify",
                "3",
                "--user",
                "9",
                "--sample",
                "5",
            ]
        )
    assert listed_users(page)[0] == 9
    assert "came true when checked" in page.read_text()
