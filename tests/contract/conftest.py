import pytest
import torch

from tests import helpers


@pytest.fixture(autouse=True, params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request, monkeypatch):
    """Every model that ``quick`` makes in this folder is on this device."""
    monkeypatch.setattr(helpers, "DEVICE", request.param)
    return torch.device(request.param)
