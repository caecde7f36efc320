"""`bedplate doctor` in the real host."""

import pytest
from doctor_trials import assert_doctor_tried


@pytest.mark.full
def test_doctor_tries_the_features_of_this_environment():
    assert_doctor_tried("paddle")
