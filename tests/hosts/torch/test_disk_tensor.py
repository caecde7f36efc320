"""DiskTensor, and arrays as data sets, against tensors in memory.

The tests of a current PyTorch run this file too.
"""

import contextlib
import copy
import io
import pickle

import numpy as np
import pytest
import torch
from foreign_arrays import DLPackOnly
from npy_files import noise, numbered, saved
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Subset, TensorDataset
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, SamplerOutput

from bedplate import NpyArray
from bedplate.pyg import FeatureStore
from bedplate.torch import DiskTensor

DATA = numbered(200, 12, np.float32) / 7
TENSOR = torch.from_numpy(DATA)
IDS = torch.tensor([7, 199, 7, 2])

in_both_modes = pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])


@pytest.fixture
def table(tmp_path):
    return DiskTensor(saved(tmp_path, DATA))


def assert_same(found, expected):
    assert type(found) is torch.Tensor
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert torch.equal(
        *(each.flatten().contiguous().view(torch.uint8) for each in (found, expected))
    )


READS = [
    lambda x: x[IDS],
    lambda x: x[-IDS.int().view(2, 2)],
    lambda x: x[[3, 1]],
    lambda x: x[[]],
    lambda x: x[IDS.numpy()],
    lambda x: x[5],
    lambda x: x[np.int32(-1)],
    lambda x: x[torch.tensor(5)],
    lambda x: x[5, 2, 1],
    lambda x: x[3:40:5],
    lambda x: x[190:, ..., 1],
    lambda x: x[IDS, :2],
    lambda x: x[IDS.view(2, 2), 1:, ::2],
    lambda x: x[5, 1:],
    lambda x: x[5:9, :, :1],
    lambda x: x[torch.arange(200) % 9 == 0, :0],
    lambda x: x[IDS, [0, 1, 2, 0]],
    lambda x: x[IDS, :, [0, 1, 2, 3]],
    lambda x: x[3, :, [0, 1]],
    lambda x: x[IDS, None],
    lambda x: x[torch.arange(200) % 9 == 0],
    lambda x: x[torch.arange(200) % 9 == 0, 1],
    lambda x: x[np.arange(200) % 9 == 0],
    lambda x: x[:][...][IDS],
    lambda x: x.index_select(0, IDS),
    lambda x: x.index_select(-3, IDS[0]),
    lambda x: torch.index_select(x, 0, IDS, out=torch.empty(0)),
    lambda x: torch.index_select(x, 0, IDS, out=torch.empty(4, 3, 8)[..., ::2]),
    lambda x: torch.index_select(x.half(), 0, IDS, out=torch.empty(4, 3, 4).half()),
    lambda x: x.narrow(0, 10, 5),
    lambda x: x.select(0, -2),
    lambda x: x.detach().clone().contiguous().cpu().data[IDS],
    lambda x: x.to(torch.bfloat16).double()[IDS],
    lambda x: x.long().float()[3:9],
    lambda x: x.new_ones(2),
    lambda x: torch.stack(list(x)),
]


@in_both_modes
def test_rows_are_what_a_tensor_gives(tmp_path, mode):
    table = DiskTensor(NpyArray(saved(tmp_path, DATA.reshape(200, 3, 4).astype(">f4"))))
    tensor = TENSOR.view(200, 3, 4)
    assert (table.shape, table.dtype, table.device) == (tensor.shape, tensor.dtype, tensor.device)
    with mode():
        for read in READS:
            assert_same(read(table), read(tensor))
        assert_same(table.load(), tensor)


WHOLE = [
    lambda x: x + 1,
    lambda x: x == 3,
    lambda x: x.sum(),
    lambda x: x.T,
    lambda x: x.view(-1),
    lambda x: x[:, 0],
    lambda x: x[..., :2],
    lambda x: x[None],
    lambda x: x.index_select(1, IDS[:1]),
    lambda x: x.narrow(1, 0, 2),
    lambda x: x.split(50),
    lambda x: torch.cat([TENSOR, x]),
    lambda x: torch.equal(TENSOR, x),
    lambda x: torch.nn.Linear(12, 1)(x),
    lambda x: torch.empty(200, 12).copy_(x),
    lambda x: x.tolist(),
    lambda x: x.data_ptr(),
    np.asarray,
    torch.from_dlpack,
]
WRITES = [
    lambda x: x.zero_(),
    lambda x: x.apply_(abs),
    lambda x: x.copy_(TENSOR),
    lambda x: x.__setitem__(3, 0),
    lambda x: setattr(x, "data", TENSOR),
    lambda x: torch.add(TENSOR, 1, out=x),
]


@in_both_modes
def test_the_whole_table_is_neither_read_nor_written(table, mode):
    with mode():
        for operation in WHOLE:
            with pytest.raises(RuntimeError, match=r"whole of .*a\.npy.*tensor\.load\(\)"):
                operation(table)
        for operation in WRITES:
            with pytest.raises(RuntimeError, match="read-only"):
                operation(table)
    assert "a.npy" in repr(table) and f"{table}" == str(table)
    assert table.share_memory_() is table.pin_memory() is table
    assert table.untyped_storage().nbytes() == 0
    assert table.array.stats()["bytes"] == 0


def test_a_new_tensor_has_data(table):
    assert_same(table.half().new_tensor([2, 3]), TENSOR.half().new_tensor([2, 3]))


@pytest.mark.parametrize("key", [[[0, 1], [2, 3]], [IDS, IDS], list(IDS[:2])])
def test_a_list_that_pytorch_takes_for_a_tuple_is_refused(table, key):
    with pytest.raises(IndexError, match="pass a tuple"):
        table[key]


def test_a_subset_may_have_a_tensor_of_indices(table):
    [batch] = DataLoader(Subset(table, IDS), len(IDS))
    assert_same(batch, TENSOR[IDS])


def test_bad_ids_and_arguments(table):
    for ids in (torch.tensor([200]), torch.tensor([-1])):
        for read in (
            lambda ids: table.index_select(0, ids),
            lambda ids: torch.embedding(table, ids),
        ):
            with pytest.raises(IndexError, match="out of range"):
                read(ids)
    with pytest.raises(IndexError, match="mask"):
        table[torch.ones(3, dtype=torch.uint8)]
    with pytest.raises(TypeError, match="integers"):
        table[IDS.float()]
    with pytest.raises(TypeError, match="already open"):
        DiskTensor(table.array, io="pread")
    with pytest.raises(TypeError, match="__getitem__ of Doubled"):
        DiskTensor(Doubled(table.array.path))


def test_copies_refer_to_the_file(table):
    half = table.half()
    pickled = pickle.dumps(half)
    assert len(pickled) < 1500
    for each in (pickle.loads(pickled), copy.copy(half), copy.deepcopy(half)):
        assert isinstance(each, DiskTensor)
        assert_same(each[IDS], TENSOR[IDS].half())
    assert_same(table[IDS], TENSOR[IDS])


def sharded(folder, rows):
    for number, shard in enumerate(np.split(rows, [3, 3, 120])):
        saved(folder, shard, f"part-{number}.npy")
    return folder / "part-*.npy"


def assert_reads_like(table, tensor):
    for each in (table, pickle.loads(pickle.dumps(table))):
        assert_same(each.load(), tensor)
        assert_same(each[IDS, 2:5], tensor[IDS, 2:5])
        assert_same(torch.nn.Embedding.from_pretrained(each)(IDS), tensor[IDS])
        out = torch.empty(4, 12, dtype=tensor.dtype)
        assert_same(torch.index_select(each, 0, IDS, out=out), tensor[IDS])
    (batch,) = DataLoader(TensorDataset(table), 200, num_workers=1)
    assert_same(batch[0], tensor)


def test_a_table_of_many_files(tmp_path):
    assert_reads_like(DiskTensor(sharded(tmp_path, DATA)), TENSOR)


def test_a_feature_store_takes_a_list_of_files(tmp_path):
    store = FeatureStore({"x": NpyArray(sharded(tmp_path, DATA)).files, "y": [3, 4]})
    assert_same(store.get_tensor(None, "x", IDS), TENSOR[IDS])
    assert store.get_tensor(None, "y", None).tolist() == [3, 4]


def test_a_converting_view_with_a_cache(tmp_path):
    stored = NpyArray(sharded(tmp_path, DATA.astype(np.float16)), cache_bytes=1 << 20)
    assert_reads_like(DiskTensor(stored.astype("float32", scale=2)), TENSOR.half().float() * 2)


def test_a_table_that_is_updated_and_grows(tmp_path):
    writer = NpyArray(saved(tmp_path, DATA), mode="r+")
    table, view = DiskTensor(writer), DiskTensor(writer.astype("float16"))
    writer[-1] = 5
    assert_same(table[-1], torch.full([12], 5.0))
    writer.append(DATA[:2])
    with pytest.raises(RuntimeError, match="has grown"):
        table[-1]
    for each in (view, pickle.loads(pickle.dumps(view))):
        assert_same(each[[-1]], torch.full([1, 12], 5.0).half())
    assert_same(DiskTensor(writer)[-1], TENSOR[1])


def test_a_checkpoint_tells_shards_offsets_and_scales_apart(tmp_path):
    paths = [saved(tmp_path, DATA.astype(np.float16), f"{name}.npy") for name in "abc"]
    for opened in (
        lambda n: NpyArray([paths[0], paths[n]]),
        lambda n: NpyArray(paths[0], dtype="float16", shape=(9, 12), offset=128 * n),
        lambda n: NpyArray(paths[0]).astype("float32", scale=n),
    ):
        state = model_on(DiskTensor(opened(1))).state_dict()
        model_on(DiskTensor(opened(1))).load_state_dict(state)
        with pytest.raises(RuntimeError, match="strict=False"):
            model_on(DiskTensor(opened(2))).load_state_dict(state)


def model_on(weight):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Embedding.from_pretrained(weight), torch.nn.Linear(12, 2))


def test_a_model_trains_on_a_frozen_embedding(table):
    models = model_on(table), model_on(TENSOR.clone())
    for model in models:
        optimizer = torch.optim.AdamW(model.parameters())
        model(IDS.view(2, 2)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        model.bfloat16().double().share_memory()
    with torch.inference_mode():
        assert_same(models[0](IDS), models[1](IDS))
    assert_same(copy.deepcopy(models[0])(IDS).detach(), models[1](IDS).detach())
    assert models[0].to("meta")(IDS.to("cpu")).is_meta
    with pytest.raises(RuntimeError, match="incompatible tensor type"):
        torch.nn.Embedding(200, 12).weight.data = table
    with pytest.raises(RuntimeError, match="cannot be trained"):
        torch.nn.Embedding.from_pretrained(table, freeze=False)(IDS)
    with pytest.raises(RuntimeError, match="read-only"):
        torch.nn.Embedding.from_pretrained(table, max_norm=1)(IDS)


@pytest.mark.full
def test_a_compiled_model(table):
    compiled = torch.compile(model_on(table), backend="aot_eager")
    assert_same(compiled(IDS).detach(), model_on(TENSOR)(IDS).detach())


def test_distributed_data_parallel_is_told_to_leave_it_alone(table, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, store = model_on(table), torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with pytest.raises(RuntimeError):
            DistributedDataParallel(model)
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["0.weight"])
        DistributedDataParallel(model)(IDS).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert torch.allclose(model[1].weight.grad[0], TENSOR[IDS].sum(0))


@in_both_modes
@pytest.mark.parametrize("padding", [None, 7, 100])
def test_embedding_bags(table, mode, padding):
    for reduction in ("sum", "mean", "max"):
        found, expected = (
            torch.nn.EmbeddingBag.from_pretrained(weight, mode=reduction, padding_idx=padding)
            for weight in (table, TENSOR)
        )
        with mode():
            for bags in ((IDS.view(2, 2),), (IDS, torch.tensor([0, 1, 1]))):
                assert_same(found(*bags), expected(*bags))


def test_a_checkpoint_names_the_table(table, tmp_path):
    trained, checkpoint = model_on(table), io.BytesIO()
    torch.nn.init.ones_(trained[1].weight)
    torch.save(trained.state_dict(), checkpoint)
    assert len(checkpoint.getvalue()) < DATA.nbytes / 2
    state = torch.load(io.BytesIO(checkpoint.getvalue()))
    resumed = model_on(DiskTensor(table.array.path, io="pread"))
    resumed.load_state_dict(state)
    assert_same(resumed(IDS).detach(), trained(IDS).detach())

    with pytest.raises(RuntimeError, match="strict=False"):
        model_on(DiskTensor(saved(tmp_path, -DATA, "other.npy"))).load_state_dict(state)
    with pytest.raises(RuntimeError, match="read-only"):
        resumed.load_state_dict(model_on(TENSOR).state_dict())
    with pytest.raises(RuntimeError, match="would load the whole"):
        model_on(TENSOR.clone()).load_state_dict(state)

    whole = io.BytesIO()
    torch.save(trained, whole)
    loaded = torch.load(io.BytesIO(whole.getvalue()), weights_only=False)
    assert isinstance(loaded[0].weight, torch.nn.Parameter)
    assert_same(loaded(IDS).detach(), trained(IDS).detach())


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this PyTorch refuses such a checkpoint")
def test_an_untrusted_checkpoint_opens_no_file(table, tmp_path):
    torch.save(table, tmp_path / "table.pt")
    (tmp_path / "a.npy").unlink()
    loaded = torch.load(tmp_path / "table.pt", weights_only=True)
    assert loaded.shape == table.shape
    with pytest.raises(RuntimeError, match="weights_only=False"):
        loaded[IDS]


class Doubled(NpyArray):
    def __getitem__(self, key):
        return super().__getitem__(key) * 2


@pytest.mark.parametrize("start", [None, "fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_a_tensor_dataset(table, start):
    table[IDS]
    workers = {"num_workers": 1, "multiprocessing_context": start} if start else {}
    loader = DataLoader(TensorDataset(table, torch.arange(200)), 64, shuffle=True, **workers)
    batches = list(loader)
    assert len(batches) == 4
    for rows, ids in batches:
        assert_same(rows, TENSOR[ids])


TYPE_NAMES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


def tables_of_every_type(folder, shape):
    """Each type that this PyTorch has, as an array and as the tensor that it holds."""
    for name in TYPE_NAMES:
        dtype = getattr(torch, name, None)
        if dtype is None:
            continue
        # Small bytes make no NaN, whose bits need not survive a Python float.
        raw = noise((*shape, dtype.itemsize), np.uint8) % (2 if name == "bool" else 100)
        tensor = torch.from_numpy(raw).view(dtype).view(shape)
        if name.startswith(("bfloat", "float8")):
            opaque = raw.view(f"V{dtype.itemsize}").reshape(shape)
            yield NpyArray(saved(folder, opaque, f"{name}.npy"), dtype=dtype), tensor
            continue
        for number, order in enumerate("<>"):
            values = tensor.numpy().astype(np.dtype(name).newbyteorder(order))
            yield NpyArray(saved(folder, values, f"{name}-{number}.npy")), tensor


@pytest.mark.parametrize("shape", [(9,), (9, 2)])
def test_every_type_is_a_dataset(tmp_path, shape):
    class Reversed(NpyArray):
        def __getitem__(self, key):
            return super().__getitem__(8 - key)

    for array, tensor in tables_of_every_type(tmp_path, shape):
        backwards = Reversed(array.path, dtype=array._options["dtype"])
        for dataset in (array, DiskTensor(array), Subset(backwards, range(8, -1, -1))):
            batches = list(DataLoader(dataset, batch_size=5))
            assert_same(batches[0], tensor[:5])
            assert_same(batches[1], tensor[5:])


def test_every_type_is_filled_through_dlpack(tmp_path):
    filled = set()
    for array, tensor in tables_of_every_type(tmp_path, (9, 2)):
        out = torch.empty_like(tensor[:2])
        try:
            out.__dlpack__()
        except (RuntimeError, BufferError):  # An old PyTorch exports no float8.
            continue
        array.index_select(DLPackOnly(torch.tensor([3, 4])), DLPackOnly(out))
        assert_same(out, tensor[3:5])
        filled.add(out.dtype)
        if out.dtype != torch.bfloat16:
            with pytest.raises(TypeError, match="out is bfloat16"):
                array.index_select([3, 4], DLPackOnly(torch.empty(2, 2, dtype=torch.bfloat16)))
    assert {torch.bool, torch.bfloat16, torch.complex64} <= filled


class NextNode(BaseSampler):
    """Needs none of PyG's compiled samplers, which lag behind PyTorch."""

    sample_from_edges = None

    def sample_from_nodes(self, index):
        seeds, places = index.node, torch.arange(len(index.node))
        nodes, metadata = torch.cat([seeds, seeds + 1]), (index.input_id, None)
        return SamplerOutput(nodes, places + len(seeds), places, seeds, metadata=metadata)


@pytest.mark.parametrize("workers", [0, 1])
def test_pyg_gathers_node_and_edge_rows(table, tmp_path, workers):
    edges = torch.stack([torch.arange(1, 200), torch.arange(199)])
    data = Data(table, edges, edge_attr=DiskTensor(saved(tmp_path, -DATA[:199], "edges.npy")))
    assert data.validate() and (data.num_nodes, data.num_features) == (200, 12)
    assert "x=[200, 12]" in repr(data)
    data = data.clone().to("cpu").contiguous().share_memory_()
    assert_same(data.subgraph(torch.tensor([5, 6])).edge_attr, -TENSOR[5:6])
    loader = NodeLoader(data, NextNode(), torch.arange(199), batch_size=128, num_workers=workers)
    batches = list(loader)
    assert len(batches) == 2
    for batch in batches:
        assert_same(batch.x, TENSOR[batch.n_id])
        assert_same(batch.edge_attr, -TENSOR[batch.e_id])


def test_pyg_refuses_a_bare_array(table):
    for put in (
        lambda array: Data(x=array),
        lambda array: Data().update({"edge_attr": array}),
        lambda array: HeteroData(paper={"x": array}),
        lambda array: setattr(HeteroData()["a", "to", "b"], "edge_attr", array),
    ):
        with pytest.raises(TypeError, match=r"bedplate\.torch\.DiskTensor\(array\)"):
            put(table.array)
