"""Tables on disk and token streams for PyTorch, and for the trainers built on it."""

from bedplate._extras import needed_for
from bedplate._locks import ProcessLock

with needed_for("torch"):
    from bedplate.torch._dataset import TokenDataset
    from bedplate.torch._disk_tensor import DiskTensor, _restore
    from bedplate.torch._loader import TokenDataLoader
    from bedplate.torch._samples import TokenSamples

__all__ = ["DiskTensor", "TokenDataLoader", "TokenDataset", "TokenSamples"]

# A pickle names the module, and only this one keeps its name from release to release.
TokenDataLoader.__module__ = TokenDataset.__module__ = TokenSamples.__module__ = __name__
DiskTensor.__module__ = _restore.__module__ = __name__
_ProcessLock = ProcessLock  # Named by the pickles of release 0.1.0.
