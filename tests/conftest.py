import signal
from pathlib import Path

import pytest

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's data sets, which are not part of the project."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("needs the third-party data sets in ../shared/data")
    return REFERENCE_DATA


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell's background jobs ignore Ctrl-C, and the tests that send it would wait for ever."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
