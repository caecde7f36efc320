import pytest

from bedplate import metal


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    for name in ("BEDPLATE_CACHE_DIR", "TILELANG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / name.lower()))


class Gpu:
    """Stands where a generator would call Metal, and runs its source on one device at a time."""

    def __init__(self):
        self.device, self.sources, self._libraries = None, [], {}

    def launch(self, source, name, arguments, include_dirs=(), **extents):
        if source not in self._libraries:
            self._libraries[source] = metal.Library(source, "checked", include_dirs=include_dirs)
        self._libraries[source].kernel(name, device=self.device)(*arguments, **extents)
        self.sources.append(source)

    def each_device(self):
        """The body of the loop must launch something."""
        for self.device in ("checked", "native"):
            self.sources = []
            yield self.device
            assert self.sources


@pytest.fixture(scope="session")
def gpu():
    return Gpu()
