import os
from unittest import mock

import pytest


@pytest.fixture
def forks(monkeypatch):
    """However little work there is, it is shared out."""
    monkeypatch.setattr("fedicd.models.workers._SECONDS_WORTH_COPIES", 0)
    monkeypatch.setattr("os.fork", fork := mock.Mock(side_effect=os.fork))
    return fork
