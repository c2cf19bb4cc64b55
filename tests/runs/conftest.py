import pytest

from tests import toys


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`finished(kind)` is the folder of an unbroken toy run. Copy it before changing it."""
    folders = {}

    def run(kind="rl"):
        if kind not in folders:
            parent = tmp_path_factory.mktemp(kind)
            config = toys.write_config(parent / "toy.yaml", kind)
            toys.command("fit", "--config", config, "--trainer.default_root_dir", parent / "run")
            folders[kind] = parent / "run"
        return folders[kind]

    return run
