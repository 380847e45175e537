import MinkowskiEngine as ME
import pytest
import torch
from common import cloud, tensor

conv = lambda *sizes: ME.MinkowskiConvolution(*sizes, dimension=3)
on = lambda x, features: ME.SparseTensor(features, None, 1, x.coordinate_map_key, x.coordinate_manager)

MISTAKES = {
    "channels": lambda: conv(4, 4, 3)(tensor()),
    "rows": lambda: conv(3, 4, 3)(on(tensor(), torch.ones(5, 3))),
    "the coordinates have 2": lambda: ME.SparseTensor(torch.ones(3, 1), cloud()[0][:2]),
    "axes": lambda: ME.MinkowskiConvolution(3, 4, 3, dimension=2)(tensor()),
    "dimension": lambda: ME.MinkowskiConvolution(3, 4, 3),
    "size": lambda: conv(3, 4, 0),
    "batch": lambda: ME.SparseTensor(torch.ones(1, 1), torch.tensor([[-1, 0]]).int()),
    "i32": lambda: ME.SparseTensor(torch.ones(1, 1), torch.tensor([[0, 2**40]])),
    "finite": lambda: ME.utils.sparse_quantize(torch.tensor([[0.0, torch.nan]])),
    "mask": lambda: ME.MinkowskiPruning()(tensor(), torch.ones(3, dtype=torch.bool)),
    "one coordinate manager": lambda: tensor() + tensor(),
    "one key": lambda: ME.cat(x := tensor(), conv(3, 3, 2, 2)(x)),
    "must hold floats": lambda: conv(3, 3, 3)(on(x := tensor(), x.F.cfloat())),
    "takes a SparseTensor": lambda: conv(3, 3, 3)(torch.ones(2, 3)),
    "MinkowskiAvgUnpooling": lambda: ME.MinkowskiAvgUnpooling,
}


@pytest.mark.filterwarnings("ignore:coordinates implicitly")
@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cause):
    with pytest.raises((RuntimeError, ValueError, TypeError, AttributeError), match=cause):
        MISTAKES[cause]()
