import subprocess
import sys

import pytest

from sos_lightning.errors import UserError
from sos_lightning.files.lock import locked
from sos_lightning.files.settings import flatten, require_same
from sos_lightning.files.versions import FORMAT_VERSIONS, check_version

HOLDER = """
import sys
from sos_lightning.files.lock import locked

with locked(sys.argv[1]):
    print(flush=True)
    input()
"""


def test_a_folder_has_one_holder_until_that_process_dies(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path / "run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match="another run is writing"), locked(tmp_path / "run"):
            pass
        holder.kill()
    with locked(tmp_path / "run"):
        pass


@pytest.mark.parametrize("kind", FORMAT_VERSIONS)
def test_a_newer_or_missing_format_is_refused_by_name(kind):
    check_version(kind, FORMAT_VERSIONS[kind], "here")
    for found in (FORMAT_VERSIONS[kind] + 1, None, "1", True, 0):
        with pytest.raises(UserError, match=f"here has .*{kind}"):
            check_version(kind, found, "here")


def test_flatten_indexes_lists_of_mappings_only():
    nested = {"a": {"b": [{"c": 1}], "betas": (0.9, 0.95), "none": {}}}
    assert flatten(nested) == {"a.b.0.c": 1, "a.betas": [0.9, 0.95], "a.none": {}}


def test_a_differing_setting_is_named_with_both_values():
    require_same({"a": 1, "b": float("nan")}, {"b": float("nan"), "a": 1.0}, "run")
    with pytest.raises(UserError, match=r"model.lr was 0.1 and is now 0.2; seed was unset"):
        require_same({"model": {"lr": 0.1}}, {"model": {"lr": 0.2}, "seed": None}, "run")
