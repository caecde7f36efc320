"""`mx.fast.metal_kernel` in MLX's Linux package, against MLX's own operations."""

import mlx.core as mx
import pytest

import bedplate.mlx

EXP = """
    uint i = thread_position_in_grid.x;
    T value = x[elem_to_loc(i, x_shape, x_strides, x_ndim)];
    y[i] = NEGATES ? -metal::exp(value) : metal::exp(value);
"""


def like(x, threads=None):
    sizes = {"grid": (threads or x.size, 1, 1), "threadgroup": (32, 1, 1)}
    return {"output_shapes": [x.shape], "output_dtypes": [x.dtype], **sizes}


@pytest.mark.parametrize("device", ["native", "checked"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_templates_strides_and_short_groups(device, dtype):
    bedplate.mlx.install(device)
    whole = mx.linspace(-2, 2, 80).astype(dtype).reshape(8, 10)
    for copies in (True, False):
        kernel = mx.fast.metal_kernel("exp", ["x"], ["y"], EXP, ensure_row_contiguous=copies)
        for x in (whole[::2], whole[4:].T, whole[::-2], mx.broadcast_to(whole[0], (4, 10))):
            (y,) = kernel(inputs=[x], template=[("T", dtype), ("NEGATES", True)], **like(x))
            assert y.dtype == dtype and mx.allclose(y, -mx.exp(x), rtol=1e-2)


def test_scalars_headers_and_atomic_outputs():
    bedplate.mlx.install("checked")
    header = "template <int N> uint bin(uint i) { return i % N; }"
    body = """
        uint i = thread_position_in_grid.x;
        atomic_fetch_add_explicit(&sums[bin<BINS>(i)], x[i] * scale, memory_order_relaxed);
    """
    kernel = mx.fast.metal_kernel(
        "sum", ["x", "scale"], ["sums"], body, header, atomic_outputs=True
    )
    x = mx.arange(100, dtype=mx.float32)
    (sums,) = kernel(inputs=[x, 2.0], template=[("BINS", 4)], init_value=1, **like(x[:4], 100))
    assert mx.array_equal(sums, 2 * x.reshape(-1, 4).sum(axis=0) + 1)


def test_an_initial_value_keeps_the_sign_of_zero():
    bedplate.mlx.install("checked")
    kernel = mx.fast.metal_kernel("leave", ["a"], ["y"], "if (a[0] > 0) y[0] = 1;")
    x = mx.zeros(1)
    (y,) = kernel(inputs=[x], init_value=-0.0, **like(x))
    assert str(y.item()) == "-0.0"


def test_a_custom_function_has_its_gradient():
    bedplate.mlx.install("checked")
    body = "uint i = thread_position_in_grid.x; y[i] = a[i] * b[i];"
    times = mx.fast.metal_kernel("times", ["a", "b"], ["y"], body)
    square = mx.custom_function(lambda x: times(inputs=[x, x], **like(x))[0])
    square.vjp(lambda x, cotangent, _: times(inputs=[2 * x, cotangent], **like(x))[0])
    x = mx.arange(10, dtype=mx.float32)
    assert mx.array_equal(mx.grad(lambda x: square(x).sum())(x), 2 * x)
    assert mx.array_equal(mx.compile(square)(x), x * x)
    with pytest.raises(ValueError, match="times has no derivative"):
        mx.grad(lambda x: times(inputs=[x, x], **like(x))[0].sum())(x)


def test_the_cpu_poses_as_a_gpu_unless_told_not_to():
    for as_gpu in (True, False):
        bedplate.mlx.install("checked", as_gpu=as_gpu)
        assert (mx.default_device() == mx.gpu) == mx.metal.is_available() == as_gpu


def test_a_fault_quotes_its_line_of_the_body():
    bedplate.mlx.install("checked")
    kernel = mx.fast.metal_kernel("first", ["x"], ["y"], "y[0] = x[9];")
    x = mx.zeros(8)
    with pytest.raises(RuntimeError, match=r"(?s)element 9 of 8.*y\[0\] = x\[9\];"):
        kernel(inputs=[x], **like(x, 1))
