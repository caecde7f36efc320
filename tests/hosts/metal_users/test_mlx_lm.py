"""mlx-lm's custom kernels, reached through its own functions, against plain MLX."""

import importlib
import re
from pathlib import Path
from unittest import mock

import mlx.core as mx
import pytest
from mlx import nn

import bedplate.mlx

on_both_devices = pytest.mark.parametrize("device", ["checked", "native"])


@pytest.fixture
def load(device):
    """Imports a module of mlx-lm again, since it makes its kernels as it is imported."""
    bedplate.mlx.install(device)
    return lambda name: importlib.reload(importlib.import_module(f"mlx_lm.{name}"))


def normal(*shape, dtype=mx.float32):
    return mx.random.normal(shape).astype(dtype)


@pytest.fixture(autouse=True)
def seed():
    mx.random.seed(0)


def launches():
    call = bedplate.mlx._Kernel.__call__
    return mock.patch.object(bedplate.mlx._Kernel, "__call__", autospec=True, side_effect=call)


def assert_matches(kernels, function, plain=None, share=1e-4):
    """`function` launches `kernels`. Without `plain`, it is compared with its own way for a CPU."""
    with launches() as launch:
        results = function()
        with mock.patch.object(mx, "gpu", mx.DeviceType.gpu):
            expected = (plain or function)()
    assert [call.args[0].name for call in launch.call_args_list] == kernels.split()
    listed = [[each] if isinstance(each, mx.array) else each for each in (results, expected)]
    for result, wanted in zip(*listed, strict=True):
        assert result.shape == wanted.shape
        assert mx.abs(result.astype(mx.float32) - wanted).max() <= share * mx.abs(wanted).max()


@on_both_devices
@pytest.mark.parametrize("variant", ["", "_mask", "_vec", "_vec_mask", "_packed_btree"])
def test_gated_delta(load, variant):
    module, width = load("models.gated_delta"), 128 if "packed" in variant else 64
    q, k, v = normal(2, 3, 1, width) / 8, normal(2, 3, 1, width) / 8, normal(2, 3, 2, 16)
    gates = [normal(2, 3, 2), normal(2, 3, 2), normal(2), normal(2)]
    if "vec" in variant:
        gates = [normal(2, 3, 2, width), gates[1], normal(2, 1), normal(2, width)]
    state = normal(2, 2, 16, width)
    mask = mx.array([[True, False, True], [False, True, True]]) if "mask" in variant else None

    def update():
        out, new_state = module.gated_delta_update(q, k, v, *gates, state, mask)
        # The two ways differ on what a masked step puts out.
        return out if mask is None else out * mask[..., None, None], new_state

    assert_matches(f"gated_delta_step{variant}", update)
    if "packed" in variant:
        given = (q, k, v, mx.sigmoid(gates[0]), mx.sigmoid(gates[1]), state)
        tree, plain = module.gated_delta_kernel_xtree, module.gated_delta_ops
        assert_matches("gated_delta_step_xtree", lambda: tree(*given), lambda: plain(*given))


@on_both_devices
def test_ssm(load):
    update = load("models.ssm").ssm_update
    given = [normal(2, 1, 4, 16), normal(4), *normal(2, 2, 1, 2, 64), normal(4), normal(2, 1, 4)]
    given += [normal(4), normal(2, 4, 16, 64)]
    assert_matches("ssm_kernel", lambda: update(*given))


@on_both_devices
def test_rwkv7(load):
    mix = load("models.rwkv7").Rwkv7TimeMixing._wkv7
    given = [*normal(6, 2, 3, 2, 64) / 4, normal(2, 2, 64, 64)]
    assert_matches("wkv7_kernel", lambda: [each.squeeze() for each in mix(None, *given)])


@on_both_devices
def test_kimi_attention_residuals(load):
    module = load("models.kimi_k3")
    blocks, given = module.ResidualBlocks(1e-5), (normal(2, 3, 1024), normal(1024) / 30, 1e-5)
    for block in normal(3, 2, 3, 1024):
        blocks.append(block)
    assert_matches("attnres_mix", lambda: module._attn_res_mix(blocks, *given))


@on_both_devices
def test_deepseek_sinkhorn(load):
    sinkhorn, x = load("models.deepseek_v41")._sinkhorn, mx.softmax(normal(300, 4, 4), -1)
    assert_matches("deepseek_v41_sinkhorn", lambda: sinkhorn(x, iters=5, eps=mx.array([1e-6])))


def with_barriers(module):
    """Each loss kernel reads the groups' maxima from `shared`, then writes their sums there."""
    read = "max_p = shared[simd_lane_id * 2 + 1];"
    for name in ("kl_forward", "kl_backward", "js_forward", "js_backward"):
        kernel = getattr(module, f"_{name}_kernel")
        assert kernel.source.count(read) == 1
        barrier = "threadgroup_barrier(mem_flags::mem_threadgroup);"
        kernel.source = kernel.source.replace(read, read + barrier)
    return module


@pytest.mark.parametrize("device", ["checked"])
@pytest.mark.parametrize("name", ["kl", "js"])
def test_the_race_in_the_losses_is_reported(load, name):
    loss = getattr(load("tuner.losses"), f"{name}_div_loss")
    with pytest.raises(RuntimeError, match="race") as report:
        loss(*normal(2, 1, 5000))
    assert re.search(r"max_\w = shared\[simd_lane_id", str(report.value))
    assert re.search(r"shared\[simd_group_id .*\] = sum_exp_", str(report.value))


@on_both_devices
@pytest.mark.parametrize("name", ["kl", "js"])
def test_the_losses_and_their_gradients_with_the_barrier_added(load, name):
    loss = getattr(with_barriers(load("tuner.losses")), f"{name}_div_loss")
    q, p = normal(2, 2, 5000)
    # As mlx-lm's trainers have it.
    step = mx.compile(mx.value_and_grad(lambda q: loss(q, p).sum()))
    assert_matches(f"{name}_forward {name}_backward", lambda: step(q))


# mlx-lm has no plain version of the rest, so each is written here from its description.


def rms(x):
    return mx.fast.rms_norm(x.astype(mx.float32), None, 1e-5)


@on_both_devices
def test_bitlinear(load):
    layer, x = load("models.bitlinear_layers").BitLinear(256, 16), normal(3, 256)
    ternary = mx.random.randint(0, 3, (4, 4, 256))
    layer.weight = (ternary << 2 * mx.arange(4)[:, None, None]).sum(0).astype(mx.uint8)
    weights = ternary.reshape(16, 256) - 1
    assert_matches("bitlinear_matmul", lambda: layer(x), lambda: x @ weights.T)


@on_both_devices
def test_expert_routing(load):
    route = load("kernels.expert_routing").expert_routing
    logits, bias = normal(3, 70), normal(70) / 9
    scores = mx.sigmoid(logits * 2)
    chosen = mx.argsort(-(scores + bias))[:, :4]
    weights = mx.take_along_axis(scores, chosen, 1)
    assert_matches(
        "expert_routing",
        lambda: route(logits, bias, top_k=4, multiplier=2, score_eps=0, route_scale=3),
        lambda: (chosen, 3 * weights / weights.sum(1, keepdims=True)),
    )


@on_both_devices
def test_expert_combination(load):
    combine = load("kernels.post_expert_norm_combine").post_expert_norm_combine
    experts, weights, gain = normal(2, 3, 300, dtype=mx.bfloat16), normal(2, 3), normal(300)
    assert_matches(
        "post_expert_norm_combine",
        lambda: combine(experts, weights, norm_weight=gain, eps=1e-5),
        lambda: (rms(experts * gain) * weights[..., None]).sum(1),
        share=2e-2,
    )


@on_both_devices
def test_residual_norms(load):
    module, norm = load("kernels.norm_add_norm"), nn.RMSNorm(600)
    (branch, stream), (alpha, beta, gain, norm.weight) = normal(2, 3, 600), normal(4, 600)
    given = {"alpha": alpha, "beta": beta, "post_weight": gain, "post_eps": 1e-5}
    total = alpha * stream + beta * rms(branch * gain)

    def all_three():
        both = module.norm_add_norm(branch, stream, **given, next_norm=norm)
        first, _ = module.norm_add_norm(branch, stream, **given, next_norm=None)
        return *both, first, module.pre_norm(stream, norm, dtype=mx.float32)

    kernels = "norm_add_norm norm_add norm_add_norm_pre_norm"
    assert_matches(kernels, all_three, lambda: (total, norm(total), total, norm(stream)))


@on_both_devices
def test_query_and_key_norms(load):
    norm, with_rope = load("kernels.qk_norm").qk_norm, load("kernels.qk_norm_rope").qk_norm_rope
    x = normal(2, 3, 6 * 64, dtype=mx.bfloat16)
    given = {"n_heads": 2, "n_kv_heads": 1, "head_dim": 64, "eps": 1e-5, "query_scale": 3}
    heads = rms(x.reshape(2, 3, 6, 64))
    plain = [heads[:, :, :2] * 3, heads[:, :, 2:3]]
    rope = nn.RoPE(64, traditional=True, base=100)
    assert_matches(
        "qk_norm qk_norm_rope",
        lambda: [*norm(x, **given), *with_rope(x, **given, rope_base=100, offset=5)],
        lambda: plain + [rope(each.swapaxes(1, 2), 5).swapaxes(1, 2) for each in plain],
        share=2e-2,
    )


@on_both_devices
def test_gated_norm_of_strided_arrays(load):
    gated = load("kernels.rms_norm_sigmoid_gate").rms_norm_sigmoid_gate
    x, gate = normal(2, 5, 3, 64).swapaxes(1, 2), normal(2, 5, 400)[..., 8:200]
    assert_matches(
        "rms_norm_sigmoid_gate",
        lambda: gated(x, gate, eps=1e-5),
        lambda: rms(x).swapaxes(1, 2).reshape(2, 5, 192) * mx.sigmoid(gate),
    )


def test_these_are_all_of_its_kernels():
    bedplate.mlx.install("checked")
    files = Path(importlib.import_module("mlx_lm").__file__).parent.rglob("*.py")
    assert sum(path.read_text().count("mx.fast.metal_kernel(") for path in files) == 20


@pytest.mark.parametrize("device", ["native"])
def test_a_model_generates_and_has_a_loss(load):
    """The rest of MLX and mlx-lm must not mind that the CPU poses as a GPU."""
    load("models.ssm")
    module = load("models.mamba2")
    sizes = {"num_heads": 4, "head_dim": 16, "vocab_size": 50, "hidden_size": 32, "n_groups": 1}
    sizes |= {"intermediate_size": 64, "state_size": 32, "num_hidden_layers": 1, "conv_kernel": 4}
    choices = {"use_bias": False, "use_conv_bias": True, "tie_word_embeddings": False}
    choices |= {"layer_norm_epsilon": 1e-5, "time_step_limit": (0.001, 100), "time_step_rank": 2}
    model = module.Model(module.ModelArgs(model_type="mamba2", **sizes, **choices))
    steps = importlib.import_module("mlx_lm.generate").generate_step
    prompt = mx.array([1, 2, 3])
    with launches() as launch:
        generated = [logits for _, logits in steps(prompt, model, max_tokens=1)]
    whole = model(prompt[None])[0]
    assert launch.called and mx.allclose(generated[0], nn.log_softmax(whole[-1]), atol=1e-4)
    expected = -nn.log_softmax(whole)[mx.arange(3), prompt]
    assert mx.allclose(nn.losses.cross_entropy(whole, prompt), expected, atol=1e-5)
