"""The README's and the guide's examples run as they are printed."""

import re
import shlex
from pathlib import Path

import pyarrow.csv
import pytest

import cfrec_fast as cf
from cfrec_fast.cli import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_python(page):
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    pytest.importorskip("jinja2")
    monkeypatch.chdir(tmp_path)
    data = cf.generate(100, 80, 3000)
    pyarrow.csv.write_csv(data.to_arrow(), "ratings.csv")
    pyarrow.csv.write_csv(pyarrow.table({"movieId": data.item_ids, "title": data.titles}), "movies.csv")


def test_the_readmes_commands(capsys):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "cfrec":
            with pytest.raises(SystemExit) as stop:
                main(arguments)
            assert stop.value.code == 0, capsys.readouterr().err
    assert "of 20 explanations hold" in capsys.readouterr().out
    assert len(cf.read_explanations("why.parquet")) == 100
    assert Path("report.html").is_file()


def test_the_readmes_python(capsys):
    assert [one.user for one in run_python("README.md")["why"]] == [8, 42]
    assert "of 2 explanations hold" in capsys.readouterr().out


def test_the_page_on_item_item_models(capsys):
    assert run_python("docs/item-item.md")["why"][0].claim == "retrained"
    assert "2 of 2 explanations hold" in capsys.readouterr().out


def test_the_guide():
    names = run_python("docs/guide.md")
    assert names["one"].item == names["top"].items[0]
    assert names["one"].removed
    assert names["stop"].removed and names["unwanted"] not in names["new_top"].items
    assert not set(names["stop"].removed) & {
        *names["new_top"].items,
        *names["shorter"].history(names["user"]),
    }
    page = names["page"]
    assert (
        len(page.merge(names["offers"])) == len(page) == 3000
        and page["line"].str.contains("because").mean() > 0.9
    )
    assert names["newcomers"][0].user == "ana"
    assert names["check"].esp >= 0.8
    assert Path("report.html").is_file()


def test_the_page_on_reasons():
    names = run_python("docs/reasons.md")
    assert names["ours"].cdcg < min(names[name].cdcg for name in ("cosine", "theirs"))
