import pytest

from grenade.data import read_csv


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "table.csv"

    def write_and_read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_csv(path, **options)

    return write_and_read
