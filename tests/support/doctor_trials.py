"""Asking `bedplate doctor` to try the features that need other packages."""

import json

from isolation import run_script


def assert_doctor_tried(*features, env=None):
    """Each feature really works here. Returns the facts of each."""
    checks = [f"--check={feature}" for feature in features]
    report = json.loads(run_script("-m", "bedplate", "doctor", "--json", *checks, env=env))
    outcomes = [(each["check"], each["status"], each["summary"]) for each in report["checks"]]
    assert [outcome[:2] for outcome in outcomes] == [(each, "ok") for each in features], outcomes
    return {each["check"]: each["facts"] for each in report["checks"]}
