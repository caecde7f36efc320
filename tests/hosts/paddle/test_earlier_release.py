"""Release 0.1.0's own tests in Paddle, on its package and on today's."""

import pytest
from earlier_release import NEW, OLD, check_its_tests


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("package", [OLD, NEW])
def test_its_tests_pass(package, tmp_path):
    check_its_tests(["tests/hosts/paddle"], package, tmp_path, {})
