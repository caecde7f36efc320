"""Which trainer is calling.

Trainers give ``len``, ``iter`` and ``load_state_dict`` meanings of their own, and pass nothing that
says who they are. So the call stack is read, which a loader does at most once a pass, and
``TokenSamples`` once a batch.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

LIGHTNING = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")
LIGHTNING_EVALUATION = tuple(f"{loops}evaluation_loop" for loops in LIGHTNING)
LIGHTNING_TRAINING = tuple(f"{loops}fit_loop" for loops in LIGHTNING)
ACCELERATOR = ("accelerate.accelerator",)
STATEFUL_LOADER = ("torchdata.stateful_dataloader.",)
_LAYERS_WITH_STATE = {"conv", "linear_attention", "mamba"}


def called_by(modules: tuple[str, ...]) -> bool:
    """Whether a caller's module has a name that starts with one of ``modules``."""
    return any(_frames_in(modules))


def lightning_fit_loop() -> Any:
    """The training loop that is calling, or None."""
    return next((frame.f_locals.get("self") for frame in _frames_in(LIGHTNING_TRAINING)), None)


def state_left_by_lightning(loop: Any, loader: Any) -> Any:
    """The loader's state in a checkpoint from an epoch's end, which Lightning does not restore."""
    states = getattr(loop, "_combined_loader_states_to_load", None)
    if not states or loop.trainer.reload_dataloaders_every_n_epochs:
        return None
    loaders = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    return next(
        (state for each, state in zip(loaders, states, strict=False) if each is loader), None
    )


def batches_in_stateless_checkpoint(dataset: Any) -> int:
    """The batches to skip, if torchdata is restoring a checkpoint made with release 0.1.0.

    It replays them only for a dataset that has no ``state_dict``, as was then the case.
    """
    for frame in _frames_in(STATEFUL_LOADER):
        if frame.f_code.co_name == "load_state_dict":
            iterator, state = frame.f_locals.get("self"), frame.f_locals.get("state_dict", {})
            if getattr(iterator, "_dataset", None) is dataset and not state.get("dataset_state"):
                return int(state.get("_num_yielded", 0))
    return 0


def accelerate_loaders() -> set[str]:
    """The classes of accelerate's loaders that are calling, or that forked this worker."""
    frames = _frames_in(("accelerate.data_loader",))
    return {type(frame.f_locals["self"]).__name__ for frame in frames if "self" in frame.f_locals}


def collator_classes() -> set[str] | None:
    """The class and base classes of the calling loader's collator. None if no loader is calling."""
    for frame in _frames_in(("torch.utils.data._utils.fetch",)):
        if (collator := getattr(frame.f_locals.get("self"), "collate_fn", None)) is not None:
            # Hugging Face's Trainer wraps it, to drop the fields that the model does not take.
            inner = getattr(collator, "data_collator", collator)
            return {kind.__name__ for kind in type(inner).__mro__}
    return None


def trainer_that_joins_documents() -> str | None:
    """The class of a calling Hugging Face Trainer's model, if it joins packed documents."""
    trainers = (frame.f_locals.get("self") for frame in _frames_in(("transformers.trainer",)))
    trainer = next((each for each in trainers if hasattr(each, "model")), None)
    if trainer is None:
        return None
    # The fields that it passes on. It drops the others, and does not say so.
    fields = getattr(trainer, "_signature_columns", None) or ["position_ids"]
    config = getattr(trainer.model, "config", None)
    layers = getattr(getattr(config, "text_config", config), "layer_types", None) or ()
    joins = "position_ids" not in fields or _LAYERS_WITH_STATE.intersection(layers)
    return type(trainer.model).__name__ if joins else None


def _frames_in(modules: tuple[str, ...]) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            yield frame
        frame = frame.f_back
