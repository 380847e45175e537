"""The modules under which programs import MinkowskiEngine's names, with and without the package before them."""

import sys
from importlib import import_module
from types import ModuleType

# Each has the names of these modules of ours.
MODULES = {
    "MinkowskiBroadcast": ["broadcast"],
    "MinkowskiChannelwiseConvolution": ["convolution"],
    "MinkowskiCommon": ["common"],
    "MinkowskiConvolution": ["convolution"],
    "MinkowskiCoordinateManager": ["common", "manager"],
    "MinkowskiFunctional": ["functional"],
    "MinkowskiInterpolation": ["interpolation"],
    "MinkowskiKernelGenerator": ["kernel"],
    "MinkowskiNetwork": ["common"],
    "MinkowskiNonlinearity": ["pointwise"],
    "MinkowskiNormalization": ["normalization"],
    "MinkowskiOps": ["dense", "pointwise", "stacking"],
    "MinkowskiPooling": ["pairs", "pooling"],
    "MinkowskiPruning": ["sets"],
    "MinkowskiSparseTensor": ["common", "sharing", "sparse"],
    "MinkowskiTensor": ["common", "rows", "sharing"],
    "MinkowskiTensorField": ["field"],
    "MinkowskiUnion": ["sets"],
    "sparse_matrix_functions": ["pairs"],
}


def install() -> None:
    package = sys.modules["MinkowskiEngine"]
    for name, sources in MODULES.items():
        module = ModuleType(name)
        for source in sources:
            names = vars(import_module(f"MinkowskiEngine.{source}"))
            vars(module).update((key, value) for key, value in names.items() if not key.startswith("__"))
        sys.modules.setdefault(name, module)
        sys.modules[f"MinkowskiEngine.{name}"] = module
        # Where a class has the module's name, the package's attribute is the class.
        vars(package).setdefault(name, module)
