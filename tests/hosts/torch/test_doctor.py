"""`bedplate doctor` in the real host."""

from doctor_trials import assert_doctor_tried


def test_doctor_tries_the_features_of_this_environment():
    facts = assert_doctor_tried("torch", "pyg", "dgl")
    assert facts["torch"]["versions"]["torch"].startswith("2.3."), (
        "the oldest that the extra allows"
    )
