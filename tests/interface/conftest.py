import pytest
from interface_samples import sample

import nbpasses as nbp
from nbpasses import pipeline


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    """Each test has its own folder, and its own set of users' rules."""
    monkeypatch.setattr(pipeline, "_user_rules", {})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report():
    return nbp.optimize(sample())
