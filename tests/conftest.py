import contextlib
import gc
import locale
import os
import shutil
import signal
import socket
from types import SimpleNamespace

import pytest

import tilecache

pytest.register_assert_rewrite("support")

from support import ROOT  # noqa: E402
from support.cohort import write_cohort  # noqa: E402
from support.daemon import Daemon, command, run  # noqa: E402
from support.pixels import openslide_level, picture, write_pyramid  # noqa: E402
from support.web import Web  # noqa: E402

# No test may use the user's credentials or disk cache, or query a cloud's metadata service.
_USER_SETTINGS = (
    *(
        "AWS_",
        "GOOGLE_",
        "AZURE_",
        "STORAGE_EMULATOR_",
        "MSI_",
        "IDENTITY_",
        "HF_",
        "HUGGING_FACE_",
    ),
    *("TILECACHE_DISK", "TILECACHE_ANONYMOUS", "TILECACHE_PREPARED", "TILECACHE_TISSUE"),
)
for _name in [name for name in os.environ if name.startswith(_USER_SETTINGS)]:
    del os.environ[_name]
os.environ |= {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLOUDSDK_CONFIG": os.devnull,
    "HF_HOME": os.devnull,
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "AZURE_MSI_ENDPOINT": "http://127.0.0.1:1",
}
# A shell's background job starts with SIGINT ignored. The processes that the tests interrupt would
# inherit that, but they do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def default_daemon():
    """The daemon that `tilecache.open` uses, so that no test touches the user's own."""
    with Daemon("128MiB") as daemon:
        os.environ["TILECACHE_SOCKET"] = daemon.socket
        yield daemon


@pytest.fixture(scope="session", autouse=True)
def default_store(tmp_path_factory):
    """Temporary prepared volumes and tissue, so that no test writes to the user's home."""
    os.environ["TILECACHE_TISSUE"] = str(tmp_path_factory.mktemp("tissue"))
    os.environ["TILECACHE_PREPARED"] = str(tmp_path_factory.mktemp("prepared"))


@pytest.fixture(autouse=True)
def restore_locale():
    """SimpleITK's DICOM code sets the C locale, which changes the default encoding of files."""
    saved = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, saved)


@pytest.fixture
def daemon():
    with Daemon() as started:
        yield started


@pytest.fixture
def free_socket(tmp_path_factory):
    """A socket path with no daemon on it. A daemon that a client starts there is stopped."""
    path = str(tmp_path_factory.mktemp("s") / "socket")
    yield path
    command("stop", "--socket", path)


@pytest.fixture(params=["daemon", "in-process"])
def make_cache(request):
    with contextlib.ExitStack() as stack:

        def make(memory):
            if request.param == "in-process":
                return stack.enter_context(tilecache.in_process(memory))
            return stack.enter_context(Daemon(memory)).connect()

        yield make


@pytest.fixture
def cache(make_cache):
    return make_cache("64MiB")


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A JPEG slide, and OpenSlide's pixels of its two levels."""
    path = write_pyramid(tmp_path_factory.mktemp("sample") / "sample.svs", picture(2000, 1600))
    return SimpleNamespace(path=path, pixels=openslide_level(path), level1=openslide_level(path, 1))


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A folder of slides. Their annotations are beside it."""
    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def bad_storage(tmp_path_factory):
    """Environment variables that preload storage.c, so that a daemon's reads can stall or fail."""
    library = tmp_path_factory.mktemp("storage") / "storage.so"
    source = ROOT / "tests/support/storage.c"
    run("cc", "-shared", "-fPIC", "-o", library, source)
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """A folder into which `scripts/install` has installed the C library."""
    folder = tmp_path_factory.mktemp("prefix")
    run(ROOT / "scripts/install", folder)
    return folder


@pytest.fixture
def web(sample, tmp_path):
    """A web server for the test's folder, which has the sample slide as a.svs."""
    shutil.copy(sample.path, tmp_path / "a.svs")
    with Web(tmp_path) as server:
        yield server


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def pytest_collection_finish():
    """A full garbage collection of PyTorch's objects would stall the tests' web servers."""
    gc.freeze()
