import os
from pathlib import Path

import pytest
from hypothesis import settings

# The models are tiny, and tests run side by side. Commands that tests start inherit this.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Reference files that are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference files in ../shared are absent")
    return folder


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Commands write to `logs/` in the working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
