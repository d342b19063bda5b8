import pytest

from store.disk import LocalDisk
from tests.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(LocalDisk(tmp_path))
    yield rig
    rig.close()
