"""egglog's compiled core, without its Python layer, which takes ten times as long to load."""

import sys
from functools import cache
from importlib import import_module, machinery, util
from typing import Any

_NAME = "egglog.bindings"


@cache
def load_bindings() -> Any:
    package = None if "egglog" in sys.modules else util.find_spec("egglog")
    if _NAME in sys.modules or package is None:
        return import_module(_NAME)
    spec = machinery.PathFinder.find_spec(_NAME, package.submodule_search_locations)
    if spec is None or spec.loader is None:
        return import_module(_NAME)
    # The core can be initialized only once, so a later `import egglog` must find this module.
    module = sys.modules[_NAME] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
