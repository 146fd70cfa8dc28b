from pathlib import Path

import pytest

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's data sets, which are not part of the project."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("needs the third-party data sets in ../shared/data")
    return REFERENCE_DATA
