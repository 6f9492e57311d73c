import pytest

from tests.telegram.helpers import rig_with


@pytest.fixture
def rig():
    return rig_with()
