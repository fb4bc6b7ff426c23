"""Programs that follow the manual of a release keep working. Each manual is in a folder under docs/."""

import inspect
import re
import shlex
from operator import attrgetter
from pathlib import Path

import pyarrow.csv
import pytest

import cfrec_fast as cf
from cfrec_fast.cli import main


@pytest.fixture(params=sorted((Path(__file__).parent / "docs").iterdir()), ids=attrgetter("name"))
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = cf.generate(100, 80, 3000)
    pyarrow.csv.write_csv(data.to_arrow(), "ratings.csv")
    pyarrow.csv.write_csv(pyarrow.table({"movieId": data.item_ids, "title": data.titles}), "movies.csv")
    return lambda name: (request.param / f"{name}.md").read_text("utf-8")


def code(text, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def cfrec(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    assert stop.value.code == 0, arguments


def test_the_guide(page):
    pytest.importorskip("jinja2")
    names = {}
    exec(code(page("guide"), "python"), names)
    assert names["one"].item == names["top"].items[0]
    assert names["one"].removed
    assert names["newcomers"][0].user == "ana"
    assert names["check"].esp >= 0.8
    assert Path("report.html").is_file()


def test_the_readme_and_the_page_on_verification(page):
    names = {}
    exec(code(page("README"), "python"), names)
    assert [one.user for one in names["why"]] == [8, 42]
    exec(code(page("verification"), "python"), names)
    assert names["check"].esp > names["chance"].esp


def test_the_commands(page):
    pytest.importorskip("jinja2")
    for line in code(page("README"), "sh").splitlines():
        if line.startswith("cfrec "):
            cfrec(*shlex.split(line, comments=True)[1:])
    assert len(cf.read_explanations("why.parquet")) == 100
    assert Path("report.html").is_file()


def test_every_option_of_the_commands_exists(page):
    from typer.main import get_command

    from cfrec_fast.cli import app

    commands = get_command(app).commands
    assert set(re.findall(r"^\| `([a-z-]+)[ `]", page("cli").split("\n## ")[0], re.MULTILINE)) <= set(
        commands
    )
    for section in page("cli").split("\n## ")[1:]:
        if command := commands.get(section.split("\n")[0]):
            options = {option for parameter in command.params for option in parameter.opts}
            assert set(re.findall(r"`(--?[a-z-]+)", section)) <= options


def owners():
    """What the names in a table are members of, by its section and its first heading."""
    data = cf.generate(40, 30, 500)
    model = cf.MF(dim=2, regularization=1).fit(data)
    why = cf.Explainer(model).explain()
    return {
        ("Models", "Member"): [model, cf.ImplicitMF(dim=2, sweeps=1).fit(data), cf.NCF(steps=1).fit(data)],
        ("Results", "Member"): [why],
        ("Results", "Field of an `Explanation`"): [why[0]],
        ("Judging", "Member of a `Verification`"): [cf.verify(model, why, sample=2)],
    }


def assert_takes(function, arguments):
    """The same positions and defaults, and every keyword. More keywords may follow."""
    real = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    by_name, by_position = {each.name: each for each in real}, True
    for position, argument in enumerate(filter(None, arguments.split(", "))):
        name, _, default = argument.partition("=")
        by_position &= not name.startswith("*")
        if by_position:
            assert (real[position].name, real[position].kind.name) == (name, "POSITIONAL_OR_KEYWORD")
        if not name.startswith("*"):
            assert name in by_name, (function, name)
            if (function.__name__, name) == ("verify", "protocol"):  # now the model's own; see the changelog
                continue
            assert not default or by_name[name].default == eval(default), (function, name)


def test_every_name_of_the_api_exists_and_takes_its_arguments(page):
    members, checked = owners(), set()
    for section in page("api").split("\n## ")[1:]:
        for table in re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE):
            heading, _, *cells = (row.split("|")[1].strip() for row in table.splitlines())
            holders = [cf] if heading == "Call" else members.get((section.split("\n")[0], heading), [])
            for name, arguments in re.findall(r"`([\w.]+)(?:\(([^`]*)\))?`", " ".join(cells)):
                for holder in holders:
                    found = attrgetter(name)(holder)
                    checked.add(name)
                    if arguments:
                        assert_takes(found, arguments)
    assert len(checked) > 60
    assert_takes(cf.Explainer, re.search(r"^`Explainer\((.*)\)`$", page("api"), re.MULTILINE)[1])
    data = members["Models", "Member"][0].data
    for name in re.findall(r"`(\w+)", re.search(r"The immutable data: (.*)", page("api"))[1]):
        assert hasattr(data, name), name


def test_the_errors_and_the_listener_are_where_they_were():
    from cfrec_fast import errors, progress

    for name in ("InputError", "ModelFileError", "TrainingError", "DeviceError"):
        assert issubclass(getattr(errors, name), cf.CfrecError)
    assert issubclass(errors.InputError, ValueError)
    heard = []
    with progress.listen(lambda task, done, total: heard.append(done <= total)):
        cf.MF(dim=2, regularization=1).fit(cf.generate(40, 30, 500))
    assert set(heard) == {True}
