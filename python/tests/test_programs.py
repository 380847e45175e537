"""What programs rely on without saying so."""

import copy
import gc
import importlib
import pickle
import re
import subprocess

import MinkowskiEngine as ME
import minkunet
import numpy as np
import pytest
import torch
from common import UNet, cloud, gradients, tensor
from safetensors.torch import load_file


def test_the_readme_trains_a_network(root):
    (example,) = re.findall(r"```python\n(.*?)```", (root / "README.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert names["loss"] < 0.3


@pytest.mark.parametrize("trained_in", ["Python", "Rust"])
def test_weights_give_the_same_logits_in_both_languages(trained_in, root, tmp_path):
    command = [root / "target/debug/examples/checkpoint", "--export", tmp_path]
    if trained_in == "Python":
        net = minkunet.MinkUNet(minkunet.Minkowski(), 3, 2, *minkunet.NETS["14A"])
        gradients(net, tensor())
        torch.optim.SGD(net.parameters(), lr=0.1).step()
        torch.save(net.state_dict(), tmp_path / "unet.pth")
        subprocess.run([command[0], tmp_path / "unet.pth", "14A", *command[1:]], check=True)
    else:
        subprocess.run(command, check=True)
        net = minkunet.MinkUNet(minkunet.Minkowski(), 3, 2, [1] * 8, [8] * 8, 8)
        net.load_state_dict(load_file(tmp_path / "unet.safetensors"))
    scene = load_file(tmp_path / "scene.safetensors")
    logits = net.eval()(ME.SparseTensor(scene["feats"], scene["coords"])).F
    torch.testing.assert_close(logits, scene["logits"], atol=1e-4, rtol=1e-4)


def test_rows_keep_their_order_and_the_first_duplicate_wins():
    coordinates = torch.tensor([[1, 5, 0], [0, -2, 3], [1, 5, 0], [0, 9, 9]])
    with pytest.warns(UserWarning, match="implicitly converted"):
        x = ME.SparseTensor(torch.arange(4.0)[:, None], coordinates + torch.tensor([0, 0.5, 0.9]))
    assert x.C.dtype == torch.int32 and x.C.tolist() == coordinates[[0, 1, 3]].tolist()
    assert x.F.flatten().tolist() == [0, 1, 3] and x.inverse_mapping.tolist() == [0, 1, 0, 2]
    assert [rows.flatten().tolist() for rows in x.decomposed_features] == [[1, 3], [0]]


def test_strided_rows_stay_grouped_and_meet_under_one_key():
    x = tensor(items=5)
    pooled, convolved = ME.MinkowskiMaxPooling(2, 2, dimension=3)(x), ME.MinkowskiConvolution(3, 2, 3, 2, dimension=3)(x)
    both = ME.cat(pooled, convolved)
    assert both.shape[1] == 5 and (both.C[:, 0].diff() >= 0).all()
    assert ME.MinkowskiGlobalAvgPooling()(both).C[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_any_features_can_be_put_on_a_key():
    x, conv = tensor(channels=6), ME.MinkowskiConvolution(3, 2, 3, dimension=3)
    on = lambda f: ME.SparseTensor(f, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager)
    assert on(x.F > 0).F.dtype == torch.bool
    assert conv(on(x.F[:, ::2])).F.equal(conv(on(x.F[:, ::2].clone())).F)


def test_outputs_can_be_changed_in_place():
    x, conv, norm = tensor(), ME.MinkowskiConvolution(3, 3, 3, dimension=3), ME.MinkowskiBatchNorm(3)
    y = norm(conv(x))
    y += x
    y.F[0] = 0
    ME.MinkowskiReLU(inplace=True)(y)
    (changed,) = torch.autograd.grad(y.F.sum(), conv.kernel)
    (plain,) = torch.autograd.grad((norm.bn(conv(x).F) + x.F)[1:].relu().sum(), conv.kernel)
    torch.testing.assert_close(changed, plain, atol=1e-3, rtol=1e-4)


def test_an_input_that_changed_before_the_backward_pass_is_an_error():
    x = tensor()
    y = ME.MinkowskiConvolution(3, 3, 3, dimension=3)(x)
    x.F.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.F.sum().backward()


def test_weights_that_change_behind_autograd_count():
    x, conv = tensor(), ME.MinkowskiConvolution(3, 3, 3, dimension=3)
    before = conv(x).F
    conv.kernel.data *= 2
    assert conv(x).F.equal(2 * before)


def test_a_seed_gives_the_weights_of_the_release():
    conv = ME.MinkowskiConvolutionTranspose(2, 5, 2, bias=True, dimension=3)
    torch.manual_seed(0)
    for parameter in (conv.kernel, conv.bias):
        assert parameter.equal(torch.empty(parameter.shape).uniform_(-(40**-0.5), 40**-0.5))
    assert not isinstance(conv, ME.MinkowskiConvolution)


def test_a_generated_map_takes_the_free_name():
    x = ME.SparseTensor(torch.ones(1, 1), torch.zeros(1, 4, dtype=torch.int32), tensor_stride=8)
    grown = ME.MinkowskiGenerativeConvolutionTranspose(1, 1, 2, 2, dimension=3)(x)
    again = ME.MinkowskiConvolutionTranspose(1, 1, 3, 2, dimension=3)(x)
    pruned = ME.MinkowskiPruning()(grown, torch.arange(8) < 3)
    assert again.coordinate_map_key == grown.coordinate_map_key != pruned.coordinate_map_key
    assert (len(again), len(pruned), pruned.tensor_stride) == (8, 3, [4, 4, 4])


def test_modules_are_copied_pickled_and_loaded():
    net, x = UNet().eval(), tensor()
    want, loaded = net(x).F, UNet().eval()
    loaded.load_state_dict(net.state_dict(), strict=True)
    for twin in (loaded, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin(x).F.equal(want)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_inference_records_nothing(context):
    net = UNet().eval()
    with context():
        y = net(tensor()).F
    assert not y.requires_grad and y.equal(net(tensor()).F)


def test_autocast_computes_in_bf16_and_trains_f32_weights():
    net = UNet()
    want = gradients(net, tensor())
    with torch.autocast("cpu", torch.bfloat16):
        assert net(tensor()).F.dtype == torch.bfloat16
        got = gradients(net, tensor())
    assert got.dtype == torch.float32 and 0 < (got - want).norm() < 0.1 * want.norm()


def test_the_threads_change_no_bit():
    net, results = UNet(32), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        y = net(tensor(items=9)).F
        results.append([y, *torch.autograd.grad(y, list(net.parameters()), y.detach())])
    assert all(a.equal(b) for a, b in zip(*results))


def test_a_graph_outlives_its_tensors_and_can_run_twice():
    net = UNet()
    loss = net(tensor()).F.square().sum()
    gc.collect()
    first, second = (torch.autograd.grad(loss, net.stem[0].kernel, retain_graph=True)[0] for _ in range(2))
    assert first.equal(second) and first.abs().sum() > 0


def test_an_empty_tensor_passes_through():
    empty = ME.MinkowskiPruning()(x := tensor(), torch.zeros(len(x), dtype=torch.bool))
    conv = ME.MinkowskiConvolution(3, 5, 3, 2, dimension=3)
    y = ME.MinkowskiBatchNorm(5).eval()(conv(empty))
    y.F.sum().backward()
    assert y.shape == (0, 5) and not conv.kernel.grad.any()


def test_products_of_listed_rows():
    rows, columns, values = torch.tensor([0, 0, 2]).int(), torch.tensor([1, 3, 1]).int(), torch.tensor([2.0, 3, 4])
    matrix = torch.arange(8.0).reshape(4, 2).requires_grad_()
    product = ME.MinkowskiSPMMFunction().apply(rows, columns, values[:, None], (3, 4), matrix)
    assert product.tolist() == [[22, 27], [0, 0], [8, 12]]
    assert torch.autograd.grad(product.sum(), matrix)[0][:, 0].tolist() == [0, 6, 0, 3]
    assert ME.MinkowskiSPMMAverageFunction().apply(rows, columns, (3, 4), matrix)[0].tolist() == [4, 5]
    assert ME.MinkowskiDirectMaxPoolingFunction().apply(columns, rows, matrix, 3)[0].tolist() == [6, 7]


def test_the_manager_answers_about_rows():
    coordinates, features = cloud()
    field = ME.TensorField(features, coordinates + torch.tensor([0, 0.5, 0.5, 0.5]))
    x = field.sparse()
    manager = x.coordinate_manager
    coarse = manager.stride(x.coordinate_map_key, 4)
    fine, parents = manager.stride_map(x.coordinate_map_key, coarse)
    assert manager.get_coordinates(coarse)[parents, 1:].equal(x.C[fine, 1:] // 4 * 4)
    voxels, points = manager.field_to_sparse_map(field.coordinate_field_map_key, coarse)
    assert points.tolist() == list(range(len(field))) and voxels.equal(parents)
    sums = field.sparse(coordinate_map_key=coarse, quantization_mode=ME.SparseTensorQuantizationMode.UNWEIGHTED_SUM)
    torch.testing.assert_close(sums.F, torch.zeros(sums.shape).index_add(0, voxels, features))


def test_quantizing_takes_numpy():
    points = np.array([[0.1, 0.2], [1.4, -0.1], [0.3, 0.4]])
    voxels, labels, inverse = ME.utils.sparse_quantize(
        points, labels=np.array([1, 2, 3]), return_inverse=True, quantization_size=0.5
    )
    assert (voxels.tolist(), labels.tolist(), inverse.tolist()) == ([[0, 0], [2, -1]], [1, 2], [0, 1, 0])
    assert ME.utils.quantize_label(np.floor(2 * points), np.array([1, 2, 3]), 9)[2].tolist() == [9, 2]


@pytest.mark.parametrize(
    "path, name",
    [
        ("MinkowskiOps", "to_sparse"),
        ("MinkowskiConvolution", "MinkowskiConvolution"),
        ("MinkowskiEngine.MinkowskiOps", "SparseTensor"),
        ("MinkowskiEngine.MinkowskiPooling", "MinkowskiMaxPooling"),
        ("MinkowskiEngine.MinkowskiKernelGenerator", "KernelGenerator"),
        ("MinkowskiEngineBackend._C", "RegionType"),
    ],
)
def test_the_import_paths_of_the_release_work(path, name):
    assert getattr(importlib.import_module(path), name) is getattr(ME, name)
    assert isinstance(ME.MinkowskiConvolution, type)
