import shutil
from pathlib import Path

import pytest

from tests import toys
from tests.runs.processes import run


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`finished(kind)` is the folder of an unbroken toy run. Copy it before changing it."""
    folders = {}

    def folder_of(kind="rl"):
        if kind not in folders:
            parent = tmp_path_factory.mktemp(kind)
            config = toys.write_config(parent / "toy.yaml", kind)
            toys.command("fit", "--config", config, "--trainer.default_root_dir", parent / "run")
            folders[kind] = parent / "run"
        return folders[kind]

    return folder_of


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    return folder / "run", run("run", "smoke", "--out", "run", cwd=folder)


@pytest.fixture
def demo_copy(smoke):
    return Path(shutil.copytree(smoke[0], "logs/demo"))


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished(), tmp_path / "copy"))
