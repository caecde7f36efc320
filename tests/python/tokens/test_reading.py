"""How a stream treats its files and its host: limits, memory, read-ahead, changes and fork."""

import os
import shutil

import numpy as np
import pytest
from isolation import run_python
from leases import wait_until_no_leases
from npy_files import evict, require_a_disk
from npy_page_cache import io_count
from tokens_files import (
    LLAMA3,
    llmc_header,
    take,
    write_counting_shards,
    write_npy,
    write_raw,
    write_sparse,
)

from bedplate import TokenStream

MEMORY = """
        def resident_mib():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20
"""


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for shard in range(3000):
        write_raw(folder / f"{shard:04}.bin", np.arange(17 * shard, 17 * shard + 17))
    return folder


@pytest.mark.parametrize(
    ("io", "limit"), [("auto", 1024), ("mapped", 64), ("pread", 64), ("direct", 256)]
)
def test_thousands_of_shards_leave_the_host_most_of_its_descriptors(many_shards, io, limit):
    run_python(
        """
        import os, resource, sys
        from tokens_files import take
        from bedplate import TokenStream

        folder, io, limit = sys.argv[1], sys.argv[2], int(sys.argv[3])
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        stream = TokenStream(folder + "/*.bin", 300, 8, token_dtype="uint16", io=io)
        assert sorted(take(stream, 20)) == [17 * s + at for s in range(3000) for at in (0, 8)]
        assert len(os.listdir("/proc/self/fd")) < limit / 3
        stream.close()
        assert folder not in open("/proc/self/maps").read()
        assert len(os.listdir("/proc/self/fd")) < 10
        """,
        many_shards,
        io,
        limit,
    )


@pytest.mark.full
def test_more_shards_than_may_be_mapped_are_read_instead(many_shards):
    paths = [many_shards / "*.bin"] * 6
    with TokenStream(paths, 1000, 16, token_dtype="uint16") as stream:
        assert sorted(take(stream, 36)) == sorted([*range(0, 51_000, 17)] * 12)
    stream = TokenStream(paths, 1000, 16, token_dtype="uint16", io="mapped")
    with stream, pytest.raises(ValueError, match="use another io mode"):
        take(stream, 18)


@pytest.mark.parametrize("io", ["mapped", "pread"])
def test_a_shard_over_4_gib(tmp_path, io):
    count = 2**31 - 7
    last_window = np.arange(100_000, 100_009, dtype="<u4").tobytes()
    pieces = [(0, llmc_header(LLAMA3, count)), (1024 + 4 * (count - 9), last_window)]
    path = write_sparse(tmp_path / "a.bin", 1024 + 4 * count, pieces)
    stream = TokenStream(path, 1, 8, shuffle=False, io=io)
    stream.seek(stream.num_windows - 1)
    assert take(stream, 1) == [100_000]


def test_opening_a_trillion_tokens_reads_and_keeps_almost_nothing(tmp_path):
    for shard in range(100):
        write_sparse(tmp_path / f"{shard}.bin", 2 * 10**10)
    run_python(
        MEMORY
        + """
        import resource, sys
        from bedplate import TokenStream

        def bytes_read():
            return int(open("/proc/self/io").readline().split()[1])

        memory, read = resident_mib(), bytes_read()
        stream = TokenStream(sys.argv[1] + "/*", 8, 1024, token_dtype="uint16")
        assert bytes_read() - read < 100 * 32 * 1024
        assert stream.num_tokens == 10**12
        stream.seek(10**11)
        assert not next(stream)[0].any()
        assert resident_mib() - memory < 32 and len(str(stream.state_dict())) < 300
        """,
        tmp_path,
    )


@pytest.mark.parametrize("io", ["pread", "ring"])
def test_resident_memory_stays_flat_without_mapping(tmp_path, io):
    path = write_sparse(tmp_path / "a.bin", 2**27)
    run_python(
        MEMORY
        + """
        import resource, sys
        from bedplate import TokenStream

        def growth(io):
            stream = TokenStream(sys.argv[1], 8, 4096, token_dtype="uint16", io=io, epochs=1)
            for _ in range(100):
                next(stream)
            before = resident_mib()
            for _ in stream:
                pass
            assert (sys.argv[1] in open("/proc/self/maps").read()) == (io == "mapped")
            return resident_mib() - before

        assert growth(sys.argv[2]) < 8
        assert growth("mapped") > 64
        """,
        path,
        io,
    )


def skip_without_probes(path):
    """A mode that never maps can learn what is cached only from reads that do not wait."""
    with open(path, "rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError as error:
            pytest.skip(f"the temporary folder refuses RWF_NOWAIT: {error}")


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("io", ["auto", "mapped", "pread"])
def test_only_cold_data_is_read_ahead_and_nothing_else_changes(tmp_path, io, shuffle):
    require_a_disk(tmp_path)
    path = write_npy(tmp_path / "a.npy", np.arange(2**22, dtype="<u4"))
    if io == "pread":
        skip_without_probes(path)
    with TokenStream(path, 8, 2048, io=io, shuffle=shuffle) as warm:
        expected = take(warm, 100)
        settled = warm.stats()
        expected += take(warm, 50)
        state = warm.state_dict()
        assert warm.stats()["rows_read_ahead"] == settled["rows_read_ahead"]
        assert warm.stats()["rows_mapped"] - settled["rows_mapped"] == (0 if io == "pread" else 400)
    evict(path)
    cold = TokenStream(path, 8, 2048, io=io, shuffle=shuffle)
    seen = take(cold, 2)
    assert cold.stats()["rows_read_ahead"] == 16 + 128 and cold.position == 16
    assert seen + take(cold, 148) == expected and cold.state_dict() == state


def test_data_that_goes_cold_is_read_ahead_again(tmp_path):
    require_a_disk(tmp_path)
    path = write_npy(tmp_path / "a.npy", np.arange(2**23, dtype="<u4"))
    skip_without_probes(path)
    stream = TokenStream(path, 8, 8192, io="pread")
    take(stream, 25)
    settled = stream.stats()["rows_read_ahead"]
    evict(path)
    take(stream, 40)
    assert stream.stats()["rows_read_ahead"] > settled + 128


@pytest.mark.parametrize("io", ["auto", "pread"])
@pytest.mark.parametrize("shards", [3, 400])
def test_a_damaged_shard_fails_only_its_own_batch_until_it_is_put_back(tmp_path, io, shards):
    paths = write_counting_shards(tmp_path, [9] * shards)
    stream = TokenStream(paths, 1, 8, shuffle=False, io=io)
    take(stream, 2 * max(shards, 300))
    content = paths[1].read_bytes()
    os.truncate(paths[1], len(content) - 4)
    assert take(stream, 1) == [0]
    with pytest.raises(OSError, match=r"0001\.npy was cut short"):
        next(stream)
    paths[1].write_bytes(content)
    assert take(stream, 2) == [9, 18]


def test_a_shard_may_be_replaced_by_a_copy_but_not_by_other_tokens(tmp_path):
    paths = write_counting_shards(tmp_path / "data", [9] * 400)
    stream = TokenStream(paths, 1, 8, shuffle=False)
    take(stream, 800)
    wait_until_no_leases()  # Until then the old files would be read.
    os.replace(shutil.copyfile(paths[0], tmp_path / "copy"), paths[0])
    os.replace(write_npy(tmp_path / "other.npy", np.zeros(9, "<u4")), paths[1])
    os.utime(paths[1], (0, 0))
    paths[2].unlink()
    assert take(stream, 1) == [0]
    with pytest.raises(ValueError, match=r"0001\.npy was rewritten"):
        next(stream)
    stream.seek(2)
    with pytest.raises(FileNotFoundError, match=r"0002\.npy"):
        next(stream)


@pytest.mark.parametrize("io", ["auto", "pread"])
@pytest.mark.parametrize("batches_before", [0, 800])
@pytest.mark.parametrize("change", ["wider", "same length", "wider in place"])
def test_other_tokens_with_the_old_modification_time_are_refused(
    tmp_path, io, batches_before, change
):
    paths = write_counting_shards(tmp_path / "data", [9] * 400)
    os.utime(paths[0], (0, 0))
    stream = TokenStream(paths, 1, 8, shuffle=False, io=io)
    take(stream, batches_before)
    wait_until_no_leases()
    if io == "pread":
        # Read-ahead may hold the first shard open; this puts it out of the open files.
        stream.seek(1)
        take(stream, 260)
        stream.seek(0)
    tokens = np.arange(1000, 1009, dtype="<u4" if change == "same length" else "<u8")
    other = write_npy(paths[0] if change == "wider in place" else tmp_path / "other.npy", tokens)
    os.utime(other, (0, 0))
    os.replace(other, paths[0])
    with pytest.raises(ValueError, match=r"0000\.npy was rewritten"):
        next(stream)


def test_a_shard_that_has_grown_is_sampled_again_only_once(tmp_path):
    path = write_raw(tmp_path / "a.bin", np.arange(50_000))
    stream = TokenStream(path, 1, 8, token_dtype="uint16", shuffle=False, io="mapped")
    assert take(stream, 1) == [0]
    with open(path, "ab") as file:
        file.write(bytes(100))
    before = io_count("rchar")
    assert take(stream, 50) == list(range(8, 408, 8))
    assert 100_000 <= io_count("rchar") - before < 200_000


def test_the_host_may_change_its_working_folder(tmp_path, monkeypatch):
    write_counting_shards(tmp_path, [9, 9])
    monkeypatch.chdir(tmp_path)
    stream = TokenStream("./*.npy", 2, 8, shuffle=False)
    monkeypatch.chdir("/")
    assert take(stream, 1) == [0, 9]


@pytest.mark.parametrize("io", ["auto", "ring"])
def test_a_forked_child_carries_on_and_leaves_its_parent_alone(tmp_path, io):
    write_counting_shards(tmp_path, [200_000] * 2)
    run_python(
        """
        import os, sys, warnings
        from tokens_files import starts, take
        from bedplate import TokenLoader, TokenStream

        warnings.simplefilter("ignore", DeprecationWarning)
        def started():
            stream = TokenStream(sys.argv[1] + "/*", 64, 2048, io=sys.argv[2])
            loader = TokenLoader(stream.shards[0], 8, 1, io=sys.argv[2])
            take(stream, 5), loader.next_batch(500, 8)
            return lambda: take(stream, 5) + starts(loader.next_batch(64, 2048))

        expected, carry_on = started()(), started()
        if (child := os.fork()) == 0:
            os._exit(0 if carry_on() == expected else 1)
        assert carry_on() == expected and os.waitpid(child, 0)[1] == 0
        """,
        tmp_path,
        io,
    )
