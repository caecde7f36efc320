"""Whether ``BEDPLATE_NUMBA=1`` puts Numba on the pool."""

from bedplate._command.doctor.child import TrialError, run_trial
from bedplate._command.doctor.finding import Finding, ok, problem, skipped
from bedplate._extras import how_to_install


def check() -> Finding:
    """Start an interpreter as a user would, and run a parallel function in it."""
    try:
        outcome = run_trial("numba_hook", variables={"BEDPLATE_NUMBA": "1"})
    except TrialError as error:
        return error.finding()
    facts = {"numba": outcome.get("version"), "hook_ran": outcome["hook_ran"]}
    # The library's own messages end in a remedy.
    message = outcome.get("error", "")
    match outcome["stopped_at"]:
        case "find":
            remedy = f"if you use it, {how_to_install('numba')}"
            return skipped("absent", "Numba is not installed", remedy, **facts)
        case "import":
            remedy = "install a Numba that supports this Python and NumPy"
            return problem("broken", f"Numba cannot be imported: {message}", remedy, **facts)
        case "version":
            summary, _, remedy = message.rpartition(". ")
            return problem("unsupported", summary, remedy, **facts)
        case "install":
            summary, _, remedy = message.partition("; ")
            return problem("passed_over", summary, remedy or "see docs/threads.md", **facts)
        case "compile":
            summary = "NUMBA_DISABLE_JIT is set, so Numba runs nothing in parallel"
            return skipped("jit_disabled", summary, "unset NUMBA_DISABLE_JIT", **facts)
    works = f"Numba {outcome['version']} ran a parallel loop on the pool"
    if outcome["hook_ran"]:
        return ok(f"{works}, with BEDPLATE_NUMBA=1", **facts)
    return problem(
        "no_hook",
        f"BEDPLATE_NUMBA=1 does nothing, since bedplate-numba.pth is not in a site-packages "
        f"folder; after bedplate.numba.install(), {works}",
        "install bedplate with pip, and not through --target or PYTHONPATH; or call "
        "bedplate.numba.install() in each process",
        **facts,
    )
