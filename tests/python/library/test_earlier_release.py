"""Release 0.1.0's own Python tests, with its examples and the code in its docs.

They run on its package with today's library, and on today's package. Each that fails is listed.
"""

import re
from typing import NamedTuple

import pytest
from earlier_release import NEW, OLD, assert_differences, check_its_tests, check_out
from isolation import REPOSITORY

FOLDERS = ("command", "library", "metal", "npy", "save", "threads", "tokens")
QUICK = (
    "metal/test_containers.py",
    "metal/test_launches.py",
    "npy/test_formats.py",
    "save/test_save.py",
    "threads/test_pool_limits.py",
    "tokens/test_documents.py",
    "tokens/test_loader.py",
    "tokens/test_state.py",
    "tokens/test_stream.py",
)


class Difference(NamedTuple):
    reason: str
    tests: dict[str, str]
    """The start of each test's name, and a pattern for how it fails."""
    packages: tuple[str, ...] = (OLD, NEW)


# The reason of each is a phrase of docs/compatibility.md.
DOCUMENTED = [
    Difference(
        "Ambiguous files",
        {
            "test_inspect.py::test_of_two_members_with_one_name": "it is ambiguous",
            "test_inspect.py::test_safetensors_lists_every_tensor": "end at 33",
            "test_formats.py::test_refusals_name_the_file_and_the_cause[cut short": "leave a gap",
        },
    ),
    Difference(
        "text of error messages",
        {
            "test_inspect.py::test_an_archive_whose_entries_share": "overlaps another",
            "test_state.py::test_a_damaged_state_is_refused[change0": "not a token stream's state",
        },
    ),
    Difference(
        "fields at the end of a struct",
        {
            f"test_c_arguments.py::test_structs_of_older_and_newer_programs[{function}]": (
                "first extra item: 'with .*(does not know|wrote past the fields that it knows)"
            )
            for function in (
                "bedplate_metal_device_at",
                "bedplate_metal_device_find",
                "bedplate_npy_create",
                "bedplate_npy_get_info",
                "bedplate_npy_get_stats",
                "bedplate_numba_connect",
                "bedplate_token_loader_get_stats",
                "bedplate_token_stream_create",
                "bedplate_token_stream_get_info",
                "bedplate_token_stream_get_stats",
                "npy_create",
            )
        },
    ),
    Difference(
        "Without io_uring",
        {
            "test_doctor.py::test_direct_reads_that_are_refused": "None == 'no_io_uring'",
            "test_environments.py::test_pread_takes_over_where_seccomp": "'direct' != 'pread'",
        },
    ),
    Difference(
        "replaced by a rename",
        {
            # On a slow machine the lease has ended by then, and these pass.
            "test_reading.py::test_a_shard_may_be_replaced_by_a_copy": "DID NOT RAISE|^$",
            "test_reading.py::test_other_tokens_with_the_old_modif": "800-auto].*DID NOT RAISE|^$",
        },
    ),
    Difference(
        "`stats()` has more keys",
        {
            "test_formats.py::test_fortran_order_reads_only": "Omitting 3 identical items",
            "test_indexing.py::test_an_id_out_of_range_is_found": "Omitting 3 identical items",
        },
        (NEW,),
    ),
    Difference(
        "`bytearray`",
        {"test_indexing.py::test_an_unfit_out_is_refused[out4": "DID NOT RAISE"},
        (NEW,),
    ),
    Difference(
        "has more checks", {"test_doctor.py::test_a_whole_run": "'mapped' != 'cpus'"}, (NEW,)
    ),
    Difference(
        "A file in the way of the cache",
        {"test_doctor.py::test_a_file_in_the_way": "'refused' == 'unwritable'"},
    ),
    Difference(
        "adapters are rebuilt once",
        {"test_adapters.py::test_each_input_is_part_of_the_key": r"entry\.name\.split"},
        (NEW,),
    ),
]
# No user's program could notice these.
INTERNAL = [
    Difference(
        "It compares the library's version with its own source tree's",
        {"test_releases.py::test_this_release_has_a_folder": "write_release.py"},
    ),
    Difference(
        "It compares the library's version and exports with its own header's",
        {
            "test_header.py::test_the_header_declares_exactly": "Extra items in the right set",
            "test_header.py::test_python_uses_the_headers_numbers": "assert '0.1.0' ==",
        },
        (OLD,),
    ),
    Difference(
        "It checks the package's private declarations against its own header",
        {
            "test_declarations.py::test_every_signature_agrees": "KeyError: 'bedplate_",
            "test_declarations.py::test_every_struct_agrees": "bedplate._adapters._Options",
        },
        (NEW,),
    ),
    Difference(
        "It reaches into a private module",
        {
            "test_streams.py::test_a_wait_is_not_prolonged": "has no attribute 'wait'",
            "test_paddle_loading.py::test_a_child_forked_during_a_build": "'ProcessLock' object",
        },
        (NEW,),
    ),
]


def expected_for(package):
    differences = [each for each in DOCUMENTED + INTERNAL if package in each.packages]
    return {name: pattern for each in differences for name, pattern in each.tests.items()}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("package", [OLD, NEW])
@pytest.mark.parametrize(
    "paths",
    [
        pytest.param(QUICK, id="quick"),
        *(pytest.param([folder], id=folder, marks=pytest.mark.full) for folder in FOLDERS),
    ],
)
def test_its_tests_pass_but_for_the_listed_differences(paths, package, tmp_path):
    paths = [f"tests/python/{each}" for each in paths]
    check_its_tests(paths, package, tmp_path, expected_for(package))


def test_no_folder_is_left_out(tmp_path):
    assert {each.name for each in (check_out(tmp_path) / "tests/python").iterdir()} == set(FOLDERS)


def test_the_docs_give_each_difference():
    page = re.sub(r"\s+", " ", (REPOSITORY / "docs/compatibility.md").read_text())
    assert [each.reason for each in DOCUMENTED if each.reason not in page] == []


@pytest.mark.parametrize(
    ("failures", "complaint"),
    [
        ({"a": "known", "b": "known, but of b"}, "of b"),
        ({"a": "another way"}, "another way"),
        ({}, "no longer differ"),
    ],
)
def test_an_unlisted_or_stale_difference_is_caught(failures, complaint):
    assert_differences({"a": "known"}, ["a", "b", "c"], {"a": "known"})
    with pytest.raises(AssertionError, match=complaint):
        assert_differences(failures, ["a", "b", "c"], {"a": "known"})
