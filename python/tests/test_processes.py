"""Workers and ranks."""

import MinkowskiEngine as ME
import pytest
import torch
from common import UNet, gradients, tensor
from torch import distributed
from torch.utils.data import DataLoader, Dataset


class Rooms(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, number):
        points = torch.rand(5000, 3, generator=torch.Generator().manual_seed(number))
        voxels, features = ME.utils.sparse_quantize(points, points, quantization_size=0.05)
        x = ME.SparseTensor(features, ME.utils.batched_coordinates([voxels]))
        return voxels, ME.MinkowskiAvgPooling(3, dimension=3)(x).F


@pytest.mark.filterwarnings("ignore:This process")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_compute_after_their_parent_has(start):
    load = lambda **options: list(DataLoader(Rooms(), 2, collate_fn=ME.utils.batch_sparse_collate, **options))
    own = load()
    for ours, theirs in zip(own, load(num_workers=2, multiprocessing_context=start, timeout=120), strict=True):
        assert ours[0].equal(theirs[0]) and ours[1].equal(theirs[1])


def train_as_rank(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    net = UNet()
    want = (gradients(net, tensor(seed=0)) + gradients(net, tensor(seed=1))) / 2
    torch.testing.assert_close(gradients(torch.nn.parallel.DistributedDataParallel(net), tensor(seed=rank)), want)
    distributed.destroy_process_group()


def test_ranks_average_their_gradients(tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store",), nprocs=2)
