import json
import subprocess
import sys
from typing import NamedTuple

import pyarrow.csv
import pytest

import cfrec_fast as cf
from cfrec_fast.cli import main
from cfrec_fast.cli.options import as_options
from cfrec_fast.models.file import MODELS


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cfrec(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        result = Run(stop.value.code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def files(model, tmp_path):
    data = model.data
    pyarrow.csv.write_csv(data.to_arrow(), tmp_path / "ratings.csv")
    pyarrow.csv.write_csv(
        pyarrow.table({"item": data.item_ids, "title": data.titles}), tmp_path / "titles.csv"
    )


def asked(cfrec, model_file, *options):
    lines = cfrec("explain", model_file, "--json", *options).out.splitlines()
    return cf.read_explanations([json.loads(line) for line in lines])


def test_help_imports_nothing_heavy():
    code = "import sys, runpy\ntry: runpy.run_module('cfrec_fast', run_name='__main__')\n"
    code += "finally: print({'torch', 'numpy', 'pyarrow'} & set(sys.modules))"
    result = subprocess.run(
        [sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True
    )
    assert "explain" in result.stdout
    assert result.stdout.endswith("set()\n")


def test_info(cfrec):
    facts = json.loads(cfrec("info", "--json").out)
    assert list(facts)[:5] == ["version", "simd", "threads", "cuda_built", "cuda_available"]
    assert facts["version"] == cfrec("--version").out.strip() == cf.__version__


def test_demo(cfrec):
    out = cfrec("demo").out
    assert out.count(" because you ") == 3
    assert "Placebo" in out


def test_train_explain_verify(cfrec, files):
    assert cfrec("train", "ratings.csv", "--items", "titles.csv", "-o", "model", "--dim", 8).out == ""
    model = cf.load("model")
    expected = cf.Explainer(model).explain()
    assert cfrec("explain", "model").out.splitlines() == list(expected.lines())
    for output in ("why.csv", "why.jsonl", "why.parquet", "shards"):
        assert cfrec("explain", "model", "-o", output).out == ""
        assert cf.read_explanations(output) == expected
    figures = json.loads(cfrec("verify", "model", "shards", "--sample", 10, "--seed", 3, "--json").out)
    direct = cf.verify(model, expected, sample=10, seed=3)
    assert (figures["checked"], figures["esp"], figures["aes"]) == (10, direct.esp, direct.aes)


def test_train_offers_every_model_and_its_settings(cfrec, files):
    assert all(kind in cfrec("train", "--help").out for kind in MODELS)
    cfrec("train", "ratings.csv", "-o", "m", "--model", "ncf", "--set", "hidden=8,4", "--set", "steps=20")
    assert (tuple(cf.load("m").hidden), cf.load("m").steps) == ((8, 4), 20)


def test_counts_get_the_implicit_model_and_their_own_verb(cfrec, model, tmp_path):
    plays = model.data.to_arrow().rename_columns(["user", "item", "plays"])
    pyarrow.csv.write_csv(plays, tmp_path / "plays.csv")
    cfrec("train", "plays.csv", "-o", "m", "--dim", 4)
    assert cf.load("m").kind == "implicit-mf"
    assert "because you played" in cfrec("explain", "m").out


def test_explain_straight_from_ratings(cfrec, files):
    out = cfrec("explain", "ratings.csv", "--items", "titles.csv", "--user", 3).out
    assert out.startswith('User 3: Recommended "')
    assert out.count("\n") == 1


def test_ways_to_name_users(cfrec, model_file, tmp_path):
    (tmp_path / "users.txt").write_text("3\n1\n2\n")
    (tmp_path / "users.csv").write_text("user\n3\n1\n2\n")
    for spelling in ("3 1 2", "3,1,2", "3 --user 1 --user 2", "users.txt", "users.csv"):
        assert [why.user for why in asked(cfrec, model_file, "--user", *spelling.split())] == [3, 1, 2]


def test_every_question_reaches_the_explainer(cfrec, model, model_file, explainer, tmp_path):
    top = model.recommend(1, 5).items.tolist()
    history = model.data.history(1).tolist()
    (tmp_path / "new.csv").write_text(
        "user,item,rating\n" + "".join(f"1,{i},{1 + i % 5}\n" for i in history[:9])
    )
    cases = [
        (["--item", top[2], "--top-n", 4], {"item": top[2], "top_n": 4}),
        (["--target", model.data.title(top[2])], {"target": top[2]}),
        (["--min-rating", 4], {"removable": lambda rating: rating >= 4}),
        (["--removable", ",".join(map(str, history[::2]))], {"removable": history[::2]}),
        (["--candidates", ",".join(map(str, top[1:]))], {"candidates": top[1:]}),
        (["--histories", "new.csv"], {"histories": {1: {i: 1 + i % 5 for i in history[:9]}}}),
        (["--certify"], {"certify": True}),
    ]
    for options, question in cases:
        assert asked(cfrec, model_file, "--user", 1, *options) == explainer.explain([1], **question), options
    for options, settings in [
        (["--method", "fia", "-k", 3], {"method": "fia", "k": 3}),
        (["--max-size", 1, "--margin", 3], {"max_size": 1, "margin": 3}),
        (["--influence", "user", "--search", "greedy"], {"influence": "user", "search": "greedy"}),
    ]:
        assert asked(cfrec, model_file, *options) == cf.Explainer(model, **settings).explain(), options


def test_an_item_outside_the_top_n_is_not_called_recommended(cfrec, model, model_file):
    item = model.recommend(1, 20).items[-1]
    assert "Your top 10 does not hold" in cfrec("explain", model_file, "--user", 1, "--item", item).out


def test_what_if(cfrec, model, model_file, explainer):
    why = next(why for why in explainer.explain() if why.status == "found")
    question = "what-if", model_file, "--user", why.user, "--without", ",".join(map(str, why.removed))
    first = json.loads(cfrec(*question, "--json").out.splitlines()[0])
    assert first["item"] == why.replacement
    assert first["rank_now"] > 1
    assert model.data.title(why.replacement) in cfrec(*question, "-n", 1).out.splitlines()[-1]


def test_a_scheduler_gives_the_local_result(cfrec, model_file, explainer, client):
    scheduler = "--scheduler", client.scheduler.address
    cfrec("explain", model_file, "-o", "why/", "--shard-size", 50, *scheduler)
    assert cf.read_explanations("why") == asked(cfrec, model_file, *scheduler) == explainer.explain()
    check = "verify", model_file, "why", "--sample", 6
    assert cfrec(*check, *scheduler).out == cfrec(*check).out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent.csv -o m", "absent.csv"),
        ("train ratings.csv -o m --model svd", "Use one of: mf"),
        ("train ratings.csv -o m --set depth=3", "no setting 'depth'"),
        ("train ratings.csv -o m --dim 0", "at least 1"),
        ("train ratings.csv -o m --user-column who", "--user-column"),
        ("explain MODEL --user nobody", "Unknown user 'nobody'"),
        ("explain MODEL 5", "--user"),
        ("explain MODEL --target the", "titles match 'the'"),
        ("explain MODEL --candidates absent.txt", "no part of a title and no file"),
        ("explain MODEL --target 1 --item 2", "--target asks"),
        ("explain MODEL --method lime", "Unknown method"),
        ("explain MODEL --device tpu", "Unknown device"),
        ("explain absent.safetensors", "no model file"),
        ("verify ratings.csv ratings.csv", "not a model file"),
        ("verify MODEL ratings.csv", "Missing: removed, replacement"),
        ("what-if MODEL --user 1 --without 99999", "Unknown item"),
    ],
)
def test_bad_input_is_status_2_and_one_line(cfrec, files, model_file, command, cause):
    result = cfrec(*command.replace("MODEL", str(model_file)).split(), status=2)
    assert result.out == ""
    assert result.err.startswith("Error: ")
    assert cause in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train in.csv -o in.csv", "overwrite the input"),
        ("train absent.csv --items in.csv -o link.csv", "overwrite the input"),
        ("explain in.csv -o ./folder/../in.csv", "overwrite the input"),
        ("explain absent --user in.csv -o in.csv", "overwrite the input"),
        ("report absent in.csv -o in.csv", "overwrite the input"),
        ("train absent.csv -o nowhere/m", "does not exist"),
        ("train absent.csv -o folder", "not a file"),
        ("explain absent -o in.csv/", "not a folder"),
        ("explain absent -o why.xlsx", ".parquet, .csv or .jsonl"),
    ],
)
def test_a_bad_output_is_refused_before_anything_is_read(cfrec, tmp_path, command, cause):
    (tmp_path / "in.csv").write_text("precious")
    (tmp_path / "link.csv").symlink_to("in.csv")
    (tmp_path / "folder").mkdir()
    assert cause in cfrec(*command.split(), status=2).err
    assert (tmp_path / "in.csv").read_text() == "precious"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_titles_stay_text(cfrec, model, model_file, tmp_path, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("FORCE_COLOR", "1" * is_terminal)
    rows = "".join(f"{item},[red]:bug:[/x]\x1b[2J{item}\n" for item in model.data.item_ids)
    (tmp_path / "titles.csv").write_text("item,title\n" + rows)
    out = cfrec("explain", model_file, "--items", "titles.csv", "--user", 1).out
    assert r"[red]:bug:[/x]\x1b[2J" in out
    assert "\x1b[2J" not in out
    assert r"'[/x]\x1b[2J'" in cfrec("explain", model_file, "--user", "[/x]\x1b[2J", status=2).err


@pytest.mark.parametrize(
    ("message", "translated"),
    [
        ("Choose one with item=.", "Choose one with --item-column."),
        (
            "Use user=, item= and rating=, by name.",
            "Use --user-column, --item-column and --rating-column, by name.",
        ),
        ("Give item= a name.", "Give --item-column a name."),
        (
            "item=, top_n= and target= need method='refit'.",
            "--item, --top-n and --target need --method 'refit'.",
        ),
        ("Ignore them with timestamp=False.", "Ignore them with --timestamp-column none."),
        ("Cannot read data/kind=a/x.csv.", "Cannot read data/kind=a/x.csv."),
    ],
)
def test_messages_name_options_and_not_keywords(message, translated):
    assert as_options(message) == translated


def json_rows(run):
    return [json.loads(line) for line in run.out.splitlines()]


def test_history(cfrec, model, model_file):
    user = model.data.user_ids[3].item()
    rows = json_rows(cfrec("history", model_file, "--user", user, "--json"))
    expected = [row for row in model.data.to_arrow().to_pylist() if row["user"] == user]
    assert {row["item"]: row["value"] for row in rows} == {row["item"]: row["rating"] for row in expected}
    lines = cfrec("history", model_file, "--user", user).out.splitlines()
    assert len(lines) == len(rows) + 2 and model.data.title(rows[0]["item"]) in lines[2]
    assert "Unknown user" in cfrec("history", model_file, "--user", 10**6, status=2).err


def test_recommend(cfrec, model, model_file):
    users, few = model.data.user_ids[:2], model.data.item_ids[:4]
    rows = json_rows(cfrec("recommend", model_file, "--user", f"{users[0]},{users[1]}", "-n", 3, "--json"))
    assert [row["item"] for row in rows] == model.recommend(users, 3).items.ravel().tolist()
    assert model.data.title(rows[0]["item"]) in cfrec("recommend", model_file).out.splitlines()[0]
    cfrec("recommend", model_file, "--candidates", ",".join(map(str, few)), "-o", "lists.csv")
    listed = [item for item in model.recommend(candidates=few).items.ravel() if item is not None]
    assert pyarrow.csv.read_csv("lists.csv")["item"].to_pylist() == listed
    for bad in (["--min-rating", 4], ["--reasons", 0], ["--reasons", "few"], ["-o", model_file]):
        cfrec("recommend", model_file, *bad, status=2)


def test_reasons_and_their_verdicts(cfrec, model, model_file):
    user, explainer = model.data.user_ids[0], cf.Explainer(model, claim="rescored")
    options = "recommend", model_file, "--reasons", 3, "--claim", "rescored"
    expected = explainer.reasons([str(user), "nobody"])
    assert cfrec(*options, "--user", f"{user},nobody").out.splitlines() == list(expected.lines())
    for output in ("lines.csv", "folder"):
        assert "with reasons" in cfrec(*options, "-o", output).err
        assert cf.read_reasons(output) == explainer.reasons()
    assert cfrec("verify", model_file, "folder", "--sample", 5, "--each").out.count(": holds. ") == 5
    (row,) = json_rows(cfrec("recommend", model_file, "--user", user, "-n", 1, "--reasons", "all", "--json"))
    assert sorted(row["reasons"]) == model.data.history(user).tolist()


def test_a_verdict_for_each_user(cfrec, model, model_file):
    why = cf.random_sets(model, cf.Explainer(model).explain(model.data.user_ids[:4]))
    why.write("why.parquet")
    rows = json_rows(cfrec("verify", model_file, "why.parquet", "--each", "--json"))
    assert [(row["user"], row["holds"]) for row in rows] == list(
        zip(*map(vars(cf.verify(model, why)).get, ("users", "holds")), strict=True)
    )
    assert "fails, as the item stays" in cfrec("verify", model_file, "why.parquet", "--each").out


def test_the_claim_can_be_chosen(cfrec, model, model_file):
    user, explainer = model.data.user_ids[0], cf.Explainer(model, claim="rescored")
    one, stranger = asked(cfrec, model_file, "--user", user, 10**6, "--claim", "rescored")
    assert (one.claim, one.removed) == ("rescored", explainer.explain([user])[0].removed)
    assert stranger.cause == "unknown_user"
    without = "--without", ",".join(map(str, one.removed))
    rows = json_rows(cfrec("what-if", model_file, "--user", user, *without, "--claim", "rescored", "--json"))
    assert [row["score"] for row in rows] == explainer.what_if(user, one.removed).scores.tolist()
    assert "retrained" in cfrec("explain", model_file, "--claim", "true", status=2).err
