"""Release 0.1.0's own tests in PyTorch, DGL and PyG, on its package and on today's."""

import pytest
from earlier_release import NEW, OLD, check_its_tests


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("package", [OLD, NEW])
def test_its_tests_pass_but_for_the_listed_differences(package, tmp_path):
    # The text of an error message, which is not promised.
    expected = {"test_token_dataset.py::test_seeking_resumes": "load it with allow_changes=True"}
    if package == NEW:
        # It reaches into a private attribute.
        expected["test_token_dataset.py::test_a_copy_or_a_worker"] = "'ProcessLock' object"
    check_its_tests(["tests/hosts/torch"], package, tmp_path, expected)
