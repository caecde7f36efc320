"""`bedplate doctor` on this machine, and in processes that are really denied each feature."""

import errno
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from isolation import FEW_BLAS_THREADS, REPOSITORY
from needs import needs_filters, needs_rings, needs_two_cpus
from npy_files import require_a_disk

import bedplate as package
from bedplate._extras import FEATURES

ALLOWED_CPUS = len(os.sched_getaffinity(0))
MANUAL = (REPOSITORY / "docs" / "command.md").read_text()


@pytest.fixture
def doctor(bedplate):
    """The finding of one check, after seeing that the rest of the report agrees with it."""

    def run(check, *paths, **options):
        done = bedplate("doctor", "--json", "--check", check, *paths, **options)
        assert done.stderr == ""
        report = json.loads(done.stdout)
        (finding,) = report["checks"]
        assert done.returncode == (finding["status"] == "problem") == (not report["ok"])
        assert (finding["status"] == "ok") == (not finding["remedy"]) == (not finding["cause"])
        assert finding["cause"] is None or f"`{finding['cause']}`" in MANUAL
        return finding

    return run


def tree(folder):
    return sorted(folder.rglob("*"))


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_whole_run_leaves_no_file_behind(bedplate, tmp_path):
    for name in ("home", "temporary"):
        (tmp_path / name).mkdir()
    before = tree(tmp_path)
    variables = {"BEDPLATE_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": tmp_path / "home"}
    done = bedplate("doctor", env={**variables, "TMPDIR": tmp_path / "temporary"})
    rows = [line.split()[:2] for line in done.stdout.splitlines()[3:] if line[0] != " "]
    names = ["io_uring", "direct", "mapped", "cpus", "numba", "compiler", "clang", "cache"]
    assert [name for _, name in rows] == list(dict.fromkeys([*names, *FEATURES]))
    assert (done.returncode, done.stderr) == (any(status == "problem" for status, _ in rows), "")
    assert f"{tmp_path}/home/.cache/bedplate can be made" in done.stdout
    assert tree(tmp_path) == before


@needs_rings
def test_rings_work_where_the_kernel_allows_them(doctor):
    assert doctor("io_uring")["facts"] == {"backend": "ring"}


def deny(call, error):
    return f"seccomp_filters.refuse('io_uring_{call}', {error})"


@needs_filters
@needs_rings
@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("npy_kernel.deny_rings()", "seccomp"),
        (deny("setup", errno.ENOSYS), "seccomp"),
        (deny("enter", errno.EPERM), "seccomp"),
        (deny("setup", errno.ENOMEM), "locked_memory"),
        (deny("setup", errno.EMFILE), "other"),
        # With this personality, uname reports Linux 2.6.
        (deny("setup", errno.ENOSYS) + "; ctypes.CDLL(None).personality(0x20000)", "old_kernel"),
    ],
)
def test_each_refusal_of_a_ring_has_its_cause(doctor, before, cause):
    finding = doctor("io_uring", before=before)
    assert (finding["cause"], finding["facts"]["backend"]) == (cause, "pread")


@needs_filters
def test_a_filter_that_kills_does_not_end_the_diagnosis(doctor, tmp_path):
    assert doctor("io_uring", before="npy_kernel.kill_for_rings()")["cause"] == "seccomp_kills"
    assert tree(tmp_path) == []


@needs_filters
@pytest.mark.parametrize(
    ("value", "group", "cause"), [(2, 0, "sysctl"), (1, -1, "sysctl"), (1, 0, "seccomp")]
)
def test_the_sysctl_is_told_from_seccomp(doctor, value, group, cause):
    # The setting is the whole machine's, so this process sees a copy, and a filter gives its EPERM.
    mounts = f"""
        mount -t tmpfs none /proc/sys/kernel
        echo {value} > /proc/sys/kernel/io_uring_disabled
        echo {group} > /proc/sys/kernel/io_uring_group
    """
    finding = doctor("io_uring", mounts=mounts, before="npy_kernel.deny_rings()")
    assert finding["cause"] == cause
    assert ("io_uring_group" in finding["remedy"]) == (value == 1 and cause == "sysctl")


@needs_rings
def test_direct_reads_of_an_empty_folder_a_file_and_its_folder(doctor, tmp_path, tmp_path_factory):
    require_a_disk(tmp_path_factory.mktemp("disk"))
    assert doctor("direct")["facts"]["path"] == str(tmp_path) and tree(tmp_path) == []
    (tmp_path / "data").write_bytes(b"an odd length")
    os.mkfifo(tmp_path / "pipe")
    written = tmp_path.stat().st_mtime_ns
    assert [doctor("direct", path)["status"] for path in ("data", ".")] == ["ok", "ok"]
    assert tmp_path.stat().st_mtime_ns == written


@needs_filters
def test_direct_reads_need_the_flag_but_no_ring(doctor, tmp_path):
    require_a_disk(tmp_path)
    assert doctor("direct", before="npy_kernel.deny_direct_opens()")["cause"] == "file_system"
    assert doctor("direct", before="npy_kernel.deny_rings()")["status"] == "ok"
    assert doctor("direct", before="npy_kernel.kill_for_rings()")["cause"] == "no_io_uring"


@pytest.mark.parametrize(
    ("options", "file_system", "cause"),
    [("", "ramfs", "file_system"), ("-o ro", "tmpfs", "unwritable_folder")],
)
def test_a_file_system_without_direct_reads_is_told_from_an_unwritable_folder(
    doctor, tmp_path, options, file_system, cause
):
    (tmp_path / "my data").mkdir()
    finding = doctor("direct", "my data", mounts=f"mount {options} -t {file_system} none 'my data'")
    assert (finding["cause"], finding["facts"]["file_system"]) == (cause, file_system)


def test_a_file_that_is_open_for_writing_is_not_mapped(doctor, tmp_path):
    assert doctor("mapped")["status"] == "ok" and tree(tmp_path) == []
    with open(tmp_path / "data", "wb", buffering=0) as file:
        file.write(b"some bytes")
        assert doctor("mapped", "data")["cause"] == "open_for_writing"
    assert doctor("mapped", "data")["status"] == "ok"


@needs_filters
def test_a_file_system_without_leases_is_named(doctor, tmp_path):
    (tmp_path / "data").write_bytes(b"some bytes")
    finding = doctor("mapped", "data", before="npy_kernel.deny_leases()")
    assert finding["cause"] == "no_lease"


def test_each_path_gets_a_finding_and_none_is_waited_for(bedplate, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    done = bedplate("doctor", "--check", "direct", "--json", "pipe", "empty", "missing")
    assert [each["cause"] for each in json.loads(done.stdout)["checks"]] == ["bad_path"] * 3


def test_the_pool_follows_the_variable(doctor):
    def with_threads(value):
        finding = doctor("cpus", env={"BEDPLATE_NUM_THREADS": value})
        return finding["cause"], finding["facts"]["threads"], finding["facts"]["set_by"]

    _, *unset = with_threads("")
    assert with_threads(" 1") == (None, 1, "BEDPLATE_NUM_THREADS")
    too_many = ALLOWED_CPUS + 1
    assert with_threads(too_many) == ("oversubscribed", too_many, "BEDPLATE_NUM_THREADS")
    for ignored in ("0", "two"):
        assert with_threads(ignored) == ("bad_variable", *unset)


@needs_two_cpus
def test_affinity_is_told_from_a_quota(doctor):
    pinned = doctor("cpus", before="os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])")
    assert (pinned["facts"]["threads"], pinned["facts"]["set_by"]) == (1, "affinity")
    # Only root can make a cgroup, so this process sees the files of one, in both versions.
    mounts = """
        mount -t tmpfs none /sys/fs/cgroup
        for group in $(cut -d: -f3 /proc/self/cgroup); do
          for folder in "" cpu cpu,cpuacct; do
            at=/sys/fs/cgroup/$folder$group
            mkdir -p $at && : > $at/cgroup.controllers && echo 150000 100000 > $at/cpu.max
            echo 150000 > $at/cpu.cfs_quota_us && echo 100000 > $at/cpu.cfs_period_us
          done
        done
    """
    facts = doctor("cpus", mounts=mounts)["facts"]
    assert (facts["threads"], facts["set_by"], facts["quota"]) == (1, "quota", 1.5)


@needs_filters
def test_workers_that_cannot_start_are_noticed(doctor):
    before = "npy_kernel.deny_threads()"
    assert doctor("cpus", before=before, env={"BEDPLATE_NUM_THREADS": 2})["cause"] == "no_workers"


@pytest.fixture
def environment(tmp_path):
    """Makes a Python that has this bedplate and the packages named, with or without the hook."""

    def make(*packages, hook):
        venv.create(tmp_path / "venv", symlinks=True)
        (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
        (site / "bedplate").symlink_to(Path(package.__file__).parent)
        for name in packages:
            folder = Path(importlib.util.find_spec(name).origin).parent
            for each in folder.parent.glob(f"{name}*"):
                (site / each.name).symlink_to(each)
        if hook:
            shutil.copy(REPOSITORY / "python" / "bedplate-numba.pth", site)
        return {"python": tmp_path / "venv/bin/python", "env": {"PYTHONPATH": ""}}, site

    return make


@pytest.mark.parametrize(("hook", "cause"), [(True, None), (False, "no_hook")])
def test_numba_runs_on_the_pool_through_the_hook_or_without_it(doctor, environment, hook, cause):
    options, _ = environment("numpy", "numba", "llvmlite", hook=hook)
    finding = doctor("numba", **options)
    assert (finding["cause"], finding["facts"]["hook_ran"]) == (cause, hook)
    assert "ran a parallel loop on the pool" in finding["summary"]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("NUMBA_THREADING_LAYER", "workqueue", "passed_over"),
        ("NUMBA_DISABLE_JIT", 1, "jit_disabled"),
    ],
)
def test_numba_settings_that_keep_it_off_the_pool(doctor, variable, value, cause):
    finding = doctor("numba", env={variable: value})
    assert finding["cause"] == cause and variable in finding["summary"]


@pytest.mark.parametrize(
    ("source", "hook", "cause", "said"),
    [
        (None, True, "absent", "not installed"),
        ("raise ImportError('needs an older NumPy')", True, "broken", "needs an older NumPy"),
        ("__version__ = '0.57.1'; import numba.np.ufunc.parallel", True, "unsupported", "0.58"),
        ("__version__ = '0.57.1'", False, "unsupported", "0.58"),
        ("import os; os.abort()", True, "trial_failed", "killed (Aborted)"),
    ],
)
def test_a_numba_that_is_absent_broken_or_too_old(doctor, environment, source, hook, cause, said):
    options, site = environment(hook=hook)
    if source is not None:
        (site / "numba/np/ufunc").mkdir(parents=True)
        (site / "numba/np/ufunc/parallel.py").touch()
        (site / "numba/__init__.py").write_text(source)
    finding = doctor("numba", **options)
    assert finding["cause"] == cause and said in finding["summary"]


def install(site, module, distribution, version, source=""):
    """A stand-in for an installed package."""
    (site / f"{module}.py").write_text(source)
    record = site / f"{distribution.replace('-', '_')}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
    (record / "top_level.txt").write_text(module)


@pytest.mark.parametrize("feature", ["threadpoolctl", "ml-dtypes"])
def test_the_small_extras_are_tried(doctor, feature):
    assert doctor(feature)["facts"]["tried"]


def test_each_absent_feature_has_its_remedy(bedplate, environment, tmp_path):
    options, _ = environment(hook=False)
    (tmp_path / "torch").mkdir()  # A folder in the working folder is no package.
    features = [feature for feature in FEATURES if feature != "blas"]
    done = bedplate("doctor", "--json", *(f"--check={each}" for each in features), **options)
    assert done.returncode == 0
    for feature, finding in zip(features, json.loads(done.stdout)["checks"], strict=True):
        assert finding["cause"] == "absent"
        assert ("conda-forge" if feature == "dgl" else f"bedplate[{feature}]") in finding["remedy"]


@pytest.mark.parametrize(
    ("distribution", "version", "unnamed", "named"),
    [
        ("torch", "2.13.0+cpu", None, "trial_failed"),
        ("torch-nightly", "2.3.0.dev1", None, "trial_failed"),
        ("torch", "2.2.2", "untested", "unsupported"),
    ],
)
def test_a_host_is_imported_only_when_named_and_only_in_a_child(
    doctor, environment, distribution, version, unnamed, named
):
    options, site = environment("numpy", hook=False)
    install(site, "torch", distribution, version, "import os; os.abort()")
    unnamed_check = """
from bedplate._command.doctor import extras
finding = extras.check("torch", is_named=False)
print(finding.cause, finding.facts["versions"]["torch"], finding.facts.get("tried", False))
"""
    printed = subprocess.check_output([options["python"], "-I", "-c", unnamed_check], text=True)
    assert printed.split() == [str(unnamed), version, "False"]
    finding = doctor("torch", **options)
    assert finding["cause"] == named and "killed (Aborted)" in finding["summary"]


def test_a_threadpoolctl_that_cannot_see_the_pool(doctor, environment):
    options, site = environment("numpy", hook=False)
    source = "from contextlib import suppress as threadpool_limits\nthreadpool_info = list"
    install(site, "threadpoolctl", "threadpoolctl", "3.1.0", source)
    finding = doctor("threadpoolctl", **options)
    assert finding["cause"] == "unsupported" and "threadpoolctl>=3.2" in finding["summary"]


def test_blas_is_shared_unless_one_cannot_be(doctor, tmp_path):
    assert doctor("blas", env=FEW_BLAS_THREADS)["facts"]["libraries"][0]["shared"]
    other = tmp_path / "libmkl_rt.so"
    subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", other], check=True)
    finding = doctor("blas", env=FEW_BLAS_THREADS | {"LD_PRELOAD": other})
    assert finding["cause"] == "not_shareable" and "MKL keeps its own" in finding["summary"]


def test_the_compiler_runs_even_when_the_cache_is_warm(doctor, tmp_path):
    counting = script(tmp_path / "cxx", f'echo >> "{tmp_path}/runs"; exec c++ "$@"')
    for runs in (2, 4):  # The probe and the kernel.
        assert doctor("compiler", env={"BEDPLATE_CXX": counting})["status"] == "ok"
        assert (tmp_path / "runs").read_text() == "\n" * runs


@pytest.mark.parametrize(
    ("compiler", "cause", "said"),
    [
        ('exec c++ -U__GNUC__ -D__GNUC__=9 -U__clang__ "$@"', "too_old", "cxx is too old"),
        ("echo \"bad value ('x86-64-v3') for -march\" >&2; exit 1", "too_old", "cxx is too old"),
        ("echo 'cannot find -lm' >&2; exit 1", "broken", "cannot find -lm"),
    ],
)
def test_a_compiler_that_is_old_or_broken(doctor, tmp_path, compiler, cause, said):
    finding = doctor("compiler", env={"BEDPLATE_CXX": script(tmp_path / "cxx", compiler)})
    assert finding["cause"] == cause and said in finding["summary"]
    assert "kept" not in finding["summary"] and tree(tmp_path) == [tmp_path / "cxx"]


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("PATH", "absent"),
        ("BEDPLATE_CXX", "bad_variable"),
        ("BEDPLATE_METAL_DEVICE", "bad_variable"),
    ],
)
def test_settings_that_lead_to_no_compiler(doctor, tmp_path, variable, cause):
    finding = doctor("compiler", env={variable: tmp_path / "nothing"})
    assert finding["cause"] == cause and variable in finding["summary"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_ends_its_compiler_and_cleans_up(tmp_path, ending):
    started = tmp_path / "started"
    hanging = script(tmp_path / "cxx", f'echo $$ > "{started}"; exec sleep 60')
    variables = {"BEDPLATE_CXX": str(hanging), "BEDPLATE_CACHE_DIR": str(tmp_path / "cache")}
    with subprocess.Popen(
        [sys.executable, "-m", "bedplate", "doctor", "--json", "--check", "compiler"],
        env=os.environ | variables,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        wait_until(lambda: started.exists() and started.read_text())
        command.send_signal(ending)
        assert (command.communicate(timeout=30)[1], command.returncode) == (b"", 128 + ending)
    assert tree(tmp_path) == [hanging, started]
    # A process that has ended has no program, even before it is reaped.
    wait_until(lambda: not os.path.exists(f"/proc/{started.read_text().strip()}/exe"))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_cache_is_found_measured_and_left_alone(doctor, tmp_path):
    cache = tmp_path / "cache"
    assert doctor("cache")["facts"] == {
        "folder": str(cache),
        "exists": False,
        "files": 0,
        "bytes": 0,
    }
    fill = "import bedplate.metal; bedplate.metal.find_device('native')"
    facts = doctor("cache", before=fill)["facts"]
    folder, *files = tree(cache)
    assert (folder.name, facts["files"]) == ("metal", len(files))
    assert facts["bytes"] == sum(file.stat().st_size for file in files) > 0


def test_a_cache_that_others_can_write_to_is_refused(doctor, tmp_path):
    (tmp_path / "cache/metal").mkdir(parents=True)
    (tmp_path / "cache/metal").chmod(0o777)
    finding = doctor("cache")
    assert finding["cause"] == "refused" and "another user" in finding["summary"]


def test_a_file_in_the_way_of_the_cache(doctor, tmp_path):
    (tmp_path / "cache").touch()
    assert doctor("cache")["cause"] == "refused"


def test_the_temporary_folder_is_reported_with_its_reason(doctor, tmp_path):
    (tmp_path / "cache").mkdir()
    homeless = {"BEDPLATE_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": tmp_path / "gone"}
    full = "mount -t tmpfs -o size=4k none cache; head -c 4096 /dev/zero > cache/filler"
    for options, cause, reason in [
        ({"env": homeless}, "passed_over", "no home folder"),
        ({"mounts": full}, "unwritable", "No space left"),
    ]:
        finding = doctor("cache", **options)
        assert finding["cause"] == cause and reason in finding["summary"]
        assert "a temporary folder is used instead" in finding["summary"]
        assert doctor("compiler", **options)["status"] == "ok"


@pytest.mark.parametrize(("option", "cause"), [("ro", "unwritable"), ("noexec", "noexec")])
def test_a_bad_cache_is_not_blamed_on_the_compiler(doctor, tmp_path, option, cause):
    (tmp_path / "cache").mkdir()
    mounts = f"mount -t tmpfs -o {option} none cache"
    assert doctor("cache", mounts=mounts)["cause"] == cause
    assert doctor("compiler", mounts=mounts)["status"] == "ok"
