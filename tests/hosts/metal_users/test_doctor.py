"""`bedplate doctor` in the real host."""

from doctor_trials import assert_doctor_tried


def test_doctor_tries_the_features_of_this_environment():
    assert_doctor_tried("mlx")
