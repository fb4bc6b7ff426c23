import errno

import numpy as np
import pytest

from cfrec_fast import limits
from cfrec_fast.atomic import replacing
from cfrec_fast.errors import CfrecError, InputError


def test_a_new_file_gets_ordinary_permissions(tmp_path):
    (tmp_path / "ordinary").touch()
    with replacing(tmp_path / "out") as temporary:
        temporary.write_text("new")
        temporary.chmod(0o600)
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_replacing_keeps_permissions_and_links(tmp_path):
    (tmp_path / "out").touch(0o600)
    (tmp_path / "link").symlink_to("out")
    with replacing(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "out").read_text() == "new"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_a_failure_leaves_only_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(CfrecError, match="out: No space"), replacing(tmp_path / "out") as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("absent/out", "does not exist")])
def test_names_a_bad_destination(tmp_path, name, message):
    with pytest.raises(InputError, match=message), replacing(tmp_path / name):
        pass


def test_the_limit_itself_is_allowed():
    assert limits.check("dim", np.int64(1024)) == 1024


@pytest.mark.parametrize("value", [0, 1025, 2.5, "8", True])
def test_refuses_other_values(value):
    with pytest.raises(InputError, match="dim"):
        limits.check("dim", value)
