import gzip
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grenade.data import read_idx
from tests.engine import is_sanitized, on_linux

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def compress(data, level=9):
    return gzip.compress(data, level, mtime=0)  # The time would get into the names of tests.


def header(code, *shape):
    return struct.pack(f">xxBB{len(shape)}I", code, len(shape), *shape)


def encode(array):
    big_endian = array.astype(array.dtype.newbyteorder(">"))
    return header(CODES[array.dtype.str[1:]], *array.shape) + big_endian.tobytes()


SOUND = encode(np.arange(12, dtype="i2").reshape(3, 4))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "file.gz"

    def write_and_read(content):
        path.write_bytes(content)
        return read_idx(path)

    return write_and_read


@pytest.fixture
def peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_bytes_written_by_hand(read):
    assert read(bytes.fromhex("00000b01 00000002 0102 fffe")).tolist() == [258, -2]


@pytest.mark.parametrize("pack", [bytes, compress])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("dtype", CODES)
def test_every_element_type(read, dtype, shape, pack):
    expected = np.random.default_rng(0).integers(-999, 999, shape).astype(dtype)
    array = read(pack(encode(expected)))
    np.testing.assert_array_equal(array, expected, strict=True)
    assert array.flags.writeable
    assert array.flags.owndata


def test_gzip_of_several_members(read):
    np.testing.assert_array_equal(read(compress(SOUND[:7]) + compress(SOUND[7:])), read(SOUND))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"label,pixel\n", "not an IDX file"),
        (header(0x0A, 1) + b"\0", "0x0A is no element type"),
        (SOUND[:6], "truncated inside its header"),
        (SOUND[:-1], r"truncated.*\(3, 4\).*24 bytes.*only 23"),
        (SOUND + b"\0", "trailing bytes"),
        (header(0x08, *[1] * 65) + b"\0", "65 axes"),
        (header(0x08, 0, *[2**32 - 1] * 3), "no array can have"),
    ],
)
@pytest.mark.parametrize("pack", [bytes, compress])
def test_refusals_name_the_file_and_the_cause(read, content, cause, pack):
    with pytest.raises(ValueError, match=f"file.gz: .*{cause}"):
        read(pack(content))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda packed: packed[:-3], "truncated"),
        (lambda packed: packed + b"junk", "trailing"),
        (lambda packed: packed[:-8] + b"\1\2\3\4" + packed[-4:], "CRC"),
    ],
)
def test_damaged_gzip(read, damage, cause):
    with pytest.raises(ValueError, match=cause):
        read(damage(compress(SOUND)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (header(0x0E, 2**30, 2**20), "truncated"),
        (compress(header(0x08, 200_000_000) + bytes(10)), "truncated"),
        (compress(header(0x08, 2**30)) + compress(bytes(2**20)) * 1024, "limit"),
        (compress(header(0x08, 4)) + compress(bytes(2**20)) * 1024, "trailing"),
    ],
    ids=["lying header", "lying gzipped header", "bomb", "bomb after the data"],
)
def test_hostile_files_allocate_little(read, peak_memory, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)
    assert peak_memory() < 4 * 2**20


PEAK_GROWTH = """
import re, sys
from grenade.data import read_idx

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

before = peak()
read_idx(sys.argv[1])
print(peak() - before)
"""


@on_linux
@pytest.mark.skipif(is_sanitized, reason="ASan holds freed memory")
def test_little_memory_beyond_the_result(tmp_path):
    # Resident memory, since tracemalloc can count a reallocated block twice.
    block = np.arange(2**18, dtype=">i4")
    packed = compress(header(0x0C, 32, 2**18)) + compress(block.tobytes(), 1) * 32
    (tmp_path / "large").write_bytes(packed)
    array = read_idx(tmp_path / "large")
    growth = subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, tmp_path / "large"])
    assert int(growth) < array.nbytes + 8 * 2**20
    assert (array == block).all()


@given(st.integers(0, len(SOUND)), st.integers(0, 4), st.binary(max_size=4), st.booleans())
def test_a_mutated_file_is_refused_or_read_faithfully(read, start, removed, inserted, gzipped):
    content = SOUND[:start] + inserted + SOUND[start + removed :]
    try:
        array = read(compress(content) if gzipped else content)
    except ValueError as error:
        assert "file.gz: " in str(error)  # noqa: PT017
    else:
        assert encode(array) == content
