import pytest
from support import ROOT, SOAK
from support.daemon import run


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """The folder that `scripts/package` fills. Only the soak test builds for aarch64."""
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts/package", folder, *([] if SOAK else ["x86_64"]))
    return folder
