"""The custom op and Paddle tensors, on real Paddle."""

import os
import resource
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import paddle
import pytest
from isolation import REPOSITORY
from save_answers import ANSWERS, file_bytes, files_under

import bedplate

TOKENS = np.array([[1], [50256], [-1]], np.int64)


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEDPLATE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CXX", os.environ.get("CXX", "c++") + " -Werror")
        yield bedplate.paddle.load()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def indices(batch=-1, step=-1):
    return paddle.to_tensor([batch], "int32"), paddle.to_tensor([step], "int64")


def run(*arguments, **env):
    """Run Python in a new process. Paddle logs to stderr, so only the status counts."""
    done = subprocess.run(
        [sys.executable, *arguments], env={**os.environ, **env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", bedplate.paddle.Ops._fields)
@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer.name)
def test_names_and_bytes_are_the_originals(ops, name, answer, tmp_path):
    x = paddle.to_tensor(answer.x)
    out = getattr(ops, name)(x, *indices(answer.batch, answer.step), answer.prefix, answer.rank)
    assert files_under(tmp_path) == [answer.name]
    assert (tmp_path / answer.name).read_bytes() == answer.original.read_bytes()
    assert (out.shape, out.dtype, out.place.is_cpu_place()) == (x.shape, x.dtype, True)
    assert out.numpy().tobytes() == answer.x.tobytes()


def test_the_signature_is_the_originals(ops):
    inputs, attributes, outputs = paddle.utils.cpp_extension.parse_op_info(ops[0].__name__)
    assert (inputs, outputs) == (["x", "batch_idx", "step_idx"], ["out"])
    assert attributes == ["file_path", "rank_id"]
    assert bedplate.paddle.load() is ops


def test_the_output_is_a_copy(ops):
    x = paddle.to_tensor(TOKENS)
    out = ops.save_with_output(x, *indices(), "x", -1)
    x.zero_()
    np.testing.assert_array_equal(out.numpy(), TOKENS)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[1:], lambda x: x[:, 1::2]])
def test_views_are_saved_in_row_major_order(ops, view, tmp_path):
    base = np.arange(12, dtype=np.int32).reshape(3, 4)
    steps = paddle.to_tensor([5, 6, 7], "int64")[1:]
    ops.save_with_output(view(paddle.to_tensor(base)), indices()[0], steps, "op", -1)
    bedplate.save_with_output(view(paddle.to_tensor(base)), indices()[0], steps, "direct", -1)
    assert (tmp_path / "op_step_6").read_bytes() == file_bytes(view(base))
    assert (tmp_path / "direct_step_6").read_bytes() == file_bytes(view(base))


def test_python_takes_and_returns_paddle_tensors(tmp_path):
    x = paddle.to_tensor([[1.5, 2]], stop_gradient=False)
    y = bedplate.save_with_output(x, *indices(2, 7), "x", 0)
    assert isinstance(y, paddle.Tensor) and y.data_ptr() != x.data_ptr()
    assert y.tolist() == [[1.5, 2]]
    assert (tmp_path / "x_rank_0_batch_2_step_7").read_bytes() == file_bytes(x.numpy())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "bool", "uint8"])
def test_other_dtypes_are_refused(ops, dtype, tmp_path):
    x = paddle.ones([2]).astype(dtype)
    with pytest.raises(OSError, match=f"x is {dtype}"):
        ops.save_with_output(x, *indices(), "x", 0)
    with pytest.raises(TypeError, match=f"x is {dtype}"):
        bedplate.save_with_output(x, -1, -1, "x", 0)
    assert files_under(tmp_path) == []


def test_bad_indices_are_refused(ops, tmp_path):
    x, (batch, step) = paddle.to_tensor(TOKENS), indices()
    with pytest.raises(OSError, match="batch_idx is empty"):
        ops.save_with_output(x, paddle.empty([0], "int32"), step, "x", 0)
    with pytest.raises(OSError, match="step_idx is empty"):
        ops.save_with_output(x, batch, paddle.empty([0], "int64"), "x", 0)
    with pytest.raises(ValueError):
        ops.save_with_output(x, step, step, "x", 0)
    with pytest.raises(ValueError):
        ops.save_with_output(x, batch, batch, "x", 0)
    assert files_under(tmp_path) == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("folder", "Is a directory"),
        ("file/x", "Not a directory"),
        ("file/y/x", "Not a directory"),
        ("n" * 300, "too long"),
        ("", "No such file"),
        ("cut\0here", "NUL"),
    ],
    ids=lambda value: value[:10].replace("\0", " "),
)
def test_a_bad_path_is_a_python_exception(ops, path, cause, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=cause):
        ops.save_with_output(paddle.to_tensor(TOKENS), *indices(), path, -1)
    assert files_under(tmp_path) == ["file"]


def test_a_size_limit_is_a_python_exception(ops, tmp_path):
    x, usual = paddle.zeros([1000], "int64"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            ops.save_with_output(x, *indices(), "x", -1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert files_under(tmp_path) == []


def test_configure_chooses_the_protocol_and_the_writer(ops, tmp_path):
    x = paddle.to_tensor(TOKENS)
    (tmp_path / "link").symlink_to("target")
    try:
        bedplate.paddle.configure(in_place=True, durable=True)
        ops.save_with_output(x, *indices(), "link", -1)
        assert (tmp_path / "target").read_bytes() == file_bytes(TOKENS)

        with bedplate.save.Writer() as writer:
            bedplate.paddle.configure(writer=writer)
            ops.save_with_output(x, *indices(), "queued", -1)
            with pytest.raises(ValueError, match="its own options"):
                bedplate.paddle.configure(writer=writer, durable=True)
        assert (tmp_path / "queued").read_bytes() == file_bytes(TOKENS)
        with pytest.raises(OSError, match="writer is closed"):
            ops.save_with_output(x, *indices(), "late", -1)
    finally:
        bedplate.paddle.configure()
    ops.save_with_output(x, *indices(), "link", -1)
    assert not (tmp_path / "link").is_symlink()


def test_static_mode(ops, tmp_path):
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            x = paddle.static.data("x", [-1, 1], "int64")
            batch = paddle.static.data("batch", [1], "int32")
            step = paddle.static.data("step", [1], "int64")
            out = ops.static_op_save_with_output(x, batch, step, "ids", 2**40)
        assert (out.shape, out.dtype) == (x.shape, x.dtype)

        def run_step(number):
            feed = {"x": TOKENS, "batch": np.int32([-1]), "step": np.int64([number])}
            return paddle.static.Executor(paddle.CPUPlace()).run(program, feed, [out])[0]

        np.testing.assert_array_equal(run_step(1), TOKENS)
        assert (tmp_path / f"ids_rank_{2**40}_step_1").read_bytes() == file_bytes(TOKENS)
        (tmp_path / f"ids_rank_{2**40}_step_2").mkdir()
        with pytest.raises(OSError, match="Is a directory"):
            run_step(2)
    finally:
        paddle.disable_static()


def test_static_mode_with_the_old_program_format(ops, tmp_path):
    script = """
        import numpy as np, paddle, bedplate
        paddle.enable_static()
        assert not paddle.framework.in_pir_mode()
        x = paddle.static.data("x", [2], "int32")
        batch, step = paddle.full([1], -1, "int32"), paddle.full([1], 3, "int64")
        out = bedplate.paddle.load().save_with_output(x, batch, step, "old", 0)
        print(paddle.static.Executor().run(feed={"x": np.int32([4, 5])}, fetch_list=[out])[0])
    """
    assert run("-c", textwrap.dedent(script), FLAGS_enable_pir_api="0").endswith("[4 5]\n")
    assert (tmp_path / "old_rank_0_step_3").read_bytes() == file_bytes(np.int32([4, 5]))


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static(ops, full_graph, tmp_path):
    def doubled(x, batch, step):
        return ops.save_with_output(x * 2, batch, step, "ids", 0)

    out = paddle.jit.to_static(doubled, full_graph=full_graph)(
        paddle.to_tensor(TOKENS), *indices(step=4)
    )
    np.testing.assert_array_equal(out.numpy(), TOKENS * 2)
    assert (tmp_path / "ids_rank_0_step_4").read_bytes() == file_bytes(TOKENS * 2)


def test_a_saved_generation_loop_runs_in_another_process_from_the_cache(ops, tmp_path):
    class Generator(paddle.nn.Layer):
        def forward(self, tokens, last_step):
            batch, step = paddle.full([1], -1, "int32"), paddle.full([1], 1, "int64")
            while step <= last_step:
                tokens = ops.static_op_save_with_output(tokens + 1, batch, step, "out/ids", 0)
                step = step + 1
            return tokens

    inputs = [paddle.static.InputSpec([None, 1], "int64"), paddle.static.InputSpec([1], "int64")]
    paddle.jit.save(paddle.jit.to_static(Generator(), inputs, full_graph=True), "model")
    assert not (tmp_path / "out").exists()

    script = """
        import os, numpy as np, paddle, bedplate
        bedplate.paddle.load()
        config = paddle.inference.Config("model.json", "model.pdiparams")
        predictor = paddle.inference.create_predictor(config)
        def generate(steps):
            for name, value in zip(predictor.get_input_names(), [[[1], [50256], [-1]], [steps]]):
                predictor.get_input_handle(name).copy_from_cpu(np.int64(value))
            predictor.run()
        generate(3)
        os.mkdir("out/ids_rank_0_step_4")
        try:
            generate(4)
        except OSError as error:
            print(error)
    """
    cache = Path(os.environ["BEDPLATE_CACHE_DIR"])
    (entry,) = cache.rglob("*.so")
    built = entry.stat()
    assert "Is a directory" in run("-c", textwrap.dedent(script))
    for step in (1, 2, 3):
        assert (tmp_path / f"out/ids_rank_0_step_{step}").read_bytes() == file_bytes(TOKENS + step)
    assert list(cache.rglob("*.so")) == [entry] and os.path.samestat(entry.stat(), built)


@pytest.mark.parametrize("skip_prune_program", [False, True])
def test_an_op_whose_output_is_unused_is_exported_only_without_pruning(ops, skip_prune_program):
    class Step(paddle.nn.Layer):
        def forward(self, tokens):
            batch, step = paddle.full([1], -1, "int32"), paddle.full([1], 1, "int64")
            ops.save_with_output(tokens, batch, step, "ids", 0)
            return tokens + 1

    inputs = [paddle.static.InputSpec([None, 1], "int64")]
    model = paddle.jit.to_static(Step(), inputs, full_graph=True)
    paddle.jit.save(model, "model", skip_prune_program=skip_prune_program)
    config = paddle.inference.Config("model.json", "model.pdiparams")
    paddle.inference.create_predictor(config).run([paddle.to_tensor(TOKENS)])
    saved = [path.read_bytes() for path in Path().glob("ids*")]
    assert saved == ([file_bytes(TOKENS)] if skip_prune_program else [])


def test_a_device_tensor_has_arrived_before_it_is_read(ops, tmp_path):
    os.mkdir("plugins")
    compiler = [
        *shlex.split(os.environ["CXX"]),
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-shared",
        "-fPIC",
    ]
    source = Path(__file__).with_name("lazy_device.cpp")
    subprocess.run(
        [*compiler, "-isystem", paddle.sysconfig.get_include(), source, "-o", "plugins/lazy.so"],
        check=True,
    )
    script = """
        import numpy as np, paddle, bedplate
        x, batch, step = (
            paddle.to_tensor(values, place=paddle.CustomPlace("lazy", 0))
            for values in (np.int64([1, 50256, -1]), np.int32([2]), np.int64([7]))
        )
        assert x.place.is_custom_place()
        for out in (
            bedplate.paddle.load().save_with_output(x, batch, step, "op", -1),
            bedplate.save_with_output(x, batch, step, "direct", -1),
        ):
            assert out.place.is_cpu_place() and out.numpy().tolist() == [1, 50256, -1]
    """
    run("-c", textwrap.dedent(script), CUSTOM_DEVICE_ROOT=str(tmp_path / "plugins"))
    for prefix in ("op", "direct"):
        assert (tmp_path / f"{prefix}_batch_2_step_7").read_bytes() == file_bytes(TOKENS)


def test_a_name_that_is_taken_is_an_error_and_no_abort(ops):
    script = """
        import shutil, paddle, bedplate
        other = shutil.copy(bedplate.paddle._build(), "./other.so")
        paddle.utils.cpp_extension.load_op_meta_info_and_register_op(other)
        try:
            bedplate.paddle.load()
        except RuntimeError as error:
            print(error)
    """
    assert "already registered" in run("-c", textwrap.dedent(script))


def test_the_example(ops, tmp_path):
    assert len(run(REPOSITORY / "examples" / "save_paddle_op.py").splitlines()) == 3
    assert files_under(tmp_path) == []
