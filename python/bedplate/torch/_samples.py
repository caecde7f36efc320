"""Single windows by index, for trainers that shuffle, batch and split the data themselves."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import from_numpy
from torch.utils.data import Dataset

from bedplate._arrays import address
from bedplate._calls import c_count
from bedplate._errors import check
from bedplate._locks import ProcessLock
from bedplate.tokens import TokenStream
from bedplate.tokens._c import stream_next_batch, stream_seek
from bedplate.tokens._stream import MASKS_IF_ANY
from bedplate.torch import _hosts as hosts

_LOADERS_OPTIONS = {"batch", "rank", "world_size", "epochs", "pad_last"}
_REPLACES_LABELS = "DataCollatorForLanguageModeling"
_JOIN_DOCUMENTS = {
    _REPLACES_LABELS,
    "DataCollatorWithPadding",
    "DataCollatorForSeq2Seq",
    "DataCollatorWithFlattening",
}
"""Hugging Face's collators that add an attention mask, or replace the position ids."""
_COLLATOR_REMEDY = "pass data_collator=transformers.default_data_collator"


class TokenSamples(Dataset):  # type: ignore[misc,type-arg,unused-ignore]
    """A map-style dataset of windows, in file order, as Hugging Face's causal models take them.

    An item has ``input_ids`` and ``labels`` of ``length`` tokens, and ``position_ids`` if documents
    are known. The labels are not shifted, because the model shifts them: ``labels[i + 1]`` is the
    stream's target for ``input_ids[i]``, which may be -100.

    ``samples`` is how many items a mixture has. The other options are ``TokenStream``'s, and
    ``loss_masks`` is on by default.
    """

    def __init__(
        self, paths: Any, length: int, *, samples: int | None = None, **options: Any
    ) -> None:
        if misplaced := sorted(_LOADERS_OPTIONS & options.keys()):
            raise TypeError(
                f"TokenSamples takes no {', '.join(misplaced)}: its loader or trainer decides that"
            )
        is_mixture = options.get("weights") is not None
        if is_mixture != (samples is not None):
            raise ValueError("a mixture has no length of its own; give samples with weights only")
        # A mixture takes only part of some sources, which should not be their first files.
        options = {"shuffle": is_mixture, "threads": 1, "loss_masks": MASKS_IF_ANY, **options}
        self._stream = TokenStream(paths, 1, length, epochs=None if is_mixture else 1, **options)
        # The sampler decides what comes next, so leave the stream nothing to read ahead.
        self._stream.set_stride(2**63)
        self._length = self._stream.end_position or c_count(samples, "samples", bits=63)
        self._lock = ProcessLock()
        info, packings = self._stream._describe(), set(self._stream._arguments["packing"])
        unapplied = 0 if options["loss_masks"] else info.ignored_mask_count
        has_masks = info.masked_shard_count > unapplied
        self._has_own_labels = has_masks or bool(packings & {"documents", "best_fit"})
        # With one document in a row, only padding follows it.
        self._shares_rows = self._stream._has_documents and packings != {"documents"}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._read([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """PyTorch's ``DataLoader`` fetches a batch with this, instead of item by item."""
        if type(self).__getitem__ is not TokenSamples.__getitem__:
            return [self[index] for index in indices]
        return self._read(indices)

    def _read(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        if self._has_own_labels or self._shares_rows:
            self._check_callers()
        stream, count = self._stream, len(indices)
        length, outputs = stream._shape[1], stream._outputs
        ids = np.empty((count, length), outputs.id_type)
        # Targets land one place on, as labels. A row's last lands on the next row's first label.
        shifted = np.empty(count * length + 1, outputs.target_type)
        labels = shifted[:-1].reshape(count, length)
        buffers = outputs.buffers(ids, shifted[1:], length)
        if stream._has_documents:
            positions = np.empty_like(ids)
            buffers.positions, buffers.positions_dtype = address(positions), buffers.ids_dtype
        id_step, label_step = length * ids.itemsize, length * labels.itemsize
        handle, total = stream._handle, self._length
        with self._lock.held():
            for index in map(operator.index, indices):
                if not -total <= index < total:
                    raise IndexError(f"index {index} is out of range for {total} samples")
                check(stream_seek(handle, index % total))
                check(stream_next_batch(handle, buffers, None))
                buffers.ids += id_step
                buffers.targets += label_step
                if buffers.positions:
                    buffers.positions += id_step
        # No model is trained on the first label, but Trainer counts it for some, such as GPT-2.
        labels[:, 0] = -100 if self._has_own_labels else ids[:, 0]
        items = [
            {"input_ids": from_numpy(row), "labels": from_numpy(row_labels)}
            for row, row_labels in zip(ids, labels, strict=True)
        ]
        if stream._has_documents:
            for item, row in zip(items, positions, strict=True):
                item["position_ids"] = from_numpy(row)
        return items

    def _check_callers(self) -> None:
        """A collator or a model might silently undo masks or packing."""
        classes = hosts.collator_classes()
        if classes is None:
            return
        if self._has_own_labels and _REPLACES_LABELS in classes:
            raise ValueError(
                f"{_REPLACES_LABELS} replaces the labels, so masked tokens and padding would be "
                f"trained on; {_COLLATOR_REMEDY}"
            )
        if self._shares_rows and (names := classes & _JOIN_DOCUMENTS):
            warnings.warn(
                f"with {min(names)}, the documents of a row attend to each other; "
                f"{_COLLATOR_REMEDY}",
                stacklevel=1,
            )
        if self._shares_rows and (model := hosts.trainer_that_joins_documents()):
            warnings.warn(
                f"in {model}, each document of a row sees the earlier ones, whatever their "
                'position_ids; pass packing="documents"',
                stacklevel=1,
            )
