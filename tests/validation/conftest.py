import pytest

from sb3_ext.validation import validate


@pytest.fixture(scope="session")
def report():
    return validate()
