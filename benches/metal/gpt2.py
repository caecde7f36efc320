"""A small GPT-2 that reads a prompt of any length, for TVM to compile."""

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax, te
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 1024, 128, 256, 4, 2
HEAD_WIDTH = WIDTH // HEADS


def embed(ids: te.Tensor, tokens: te.Tensor, positions: te.Tensor) -> te.Tensor:
    return te.compute(
        (*ids.shape, WIDTH), lambda b, t, i: tokens[ids[b, t], i] + positions[t, i], name="embed"
    )


def hide_future(scores: te.Tensor) -> te.Tensor:
    def score(b: tvm.tirx.Var, h: tvm.tirx.Var, t: tvm.tirx.Var, s: tvm.tirx.Var) -> object:
        return tvm.tirx.Select(s <= t, scores[b, h, t, s] * HEAD_WIDTH**-0.5, -1e30)

    return te.compute(scores.shape, score, name="causal")


def last_row(x: te.Tensor) -> te.Tensor:
    return te.compute((1, 1, WIDTH), lambda b, _, i: x[b, x.shape[1] - 1, i], name="last")


class Block(nn.Module):
    def __init__(self) -> None:
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attend, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        length = x.shape[1]
        query, key, value = (
            op.permute_dims(op.reshape(each, (1, length, HEADS, HEAD_WIDTH)), [0, 2, 1, 3])
            for each in op.split(self.attend(self.attention_norm(x)), 3, axis=2)
        )
        scores = op.matmul(query, op.permute_dims(key, [0, 1, 3, 2]))
        weights = op.softmax(op.tensor_expr_op(hide_future, "hide_future", [scores]))
        heads = op.permute_dims(op.matmul(weights, value), [0, 2, 1, 3])
        x = x + self.mix(op.reshape(heads, (1, length, WIDTH)))
        return x + self.down(op.gelu(self.up(self.feed_norm(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self) -> None:
        self.tokens = nn.Parameter((VOCABULARY, WIDTH), "float32")
        self.positions = nn.Parameter((CONTEXT, WIDTH), "float32")
        self.blocks = nn.ModuleList([Block() for _ in range(LAYERS)])
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        """The next token's logits."""
        x = op.tensor_expr_op(embed, "embed", [ids, self.tokens, self.positions])
        for block in self.blocks:
            x = block(x)
        x = self.norm(op.tensor_expr_op(last_row, "last_row", [x]))
        return op.matmul(x, op.permute_dims(self.tokens))


def compile_model(target: tvm.target.Target) -> tvm.runtime.Executable:
    module, _ = Gpt2().export_tvm({"forward": {"ids": nn.spec.Tensor([1, "length"], "int32")}})
    return tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))


def arguments(length: int) -> list[NDArray[np.generic]]:
    """A prompt of ``length`` tokens and the weights, the same at every call."""
    random = np.random.default_rng(0)
    shapes = ([int(extent) for extent in each.shape] for _, each in Gpt2().named_parameters())
    weights = [random.standard_normal(shape, np.float32) / 16 for shape in shapes]
    return [random.integers(0, VOCABULARY, (1, length), np.int32), *weights]
