"""`dask.array` on first use, for the modules that the GPU check collects where Dask is missing."""

import importlib


class _OnUse:
    def __getattr__(self, name):
        if name.startswith("_"):  # pytest looks at every global
            raise AttributeError(name)
        return getattr(importlib.import_module("dask.array"), name)


da = _OnUse()
