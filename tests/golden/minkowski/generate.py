#!/usr/bin/env python3
"""Writes golden vectors computed by MinkowskiEngine 0.5.4 and spconv 2.3.8. See README.md.

    "$(../../../benchmarks/peers/setup)" generate.py SEED OUT_DIR [--size FACTOR]

Every case has two functions: `run`, which calls the peer, and `ref`, a brute-force computation
that uses no peer. A case is written only if they agree. Cases marked `defect` are expected to
disagree or fail; they are listed in cases.json under `left_out` and not written.
"""
import argparse
import functools
import itertools
import json
import multiprocessing
import os
import sys
import warnings
import zlib
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "benchmarks" / "peers"))
warnings.simplefilter("ignore")

import MinkowskiEngine as ME
import minkunet
import numpy as np
import spconv
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

CASES = []
Mode = ME.SparseTensorQuantizationMode


def case(name, build, *args, defect=None, **kwargs):
    CASES.append((name, lambda g: build(g, *args, **kwargs), defect))


class Spec:
    """`run` and `ref` map the input tensors to a dict of outputs. `wrt` names the inputs that get
    gradients and `y` the output that gets the upstream gradient."""

    def __init__(self, op, params, inputs, run, ref, wrt=(), y="out.feats", dtype=torch.float64,
                 note=None, files=None, tolerance=1e-9):
        self.__dict__.update(locals())


# ---------------------------------------------------------------------------------- random inputs

class Gen:
    def __init__(self, seed, name, size):
        self.seed, self.size = seed, size
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])

    def normal(self, *shape, std=1.0):
        return torch.from_numpy(self.rng.normal(0, std, shape)).float()

    def uniform(self, lo, hi, *shape):
        return torch.from_numpy(self.rng.uniform(lo, hi, shape)).float()

    def channels(self):
        return int(self.rng.choice([2, 3, 3, 4, 5, 5, 7, 9]))

    def count(self, n):
        return max(4, int(n * self.size * self.rng.uniform(0.85, 1.15)))

    def shuffle(self, t):
        return t[self.rng.permutation(len(t))]

    def coords(self, D=3, ts=1, n=150, batches=(0, 1, 2), fill=0.25, negative=True):
        """Unique shuffled rows; batch items are of unequal size and overlap in space."""
        share = self.rng.permutation(len(batches)) + 1.0
        total, rows = self.count(n), []
        for b, w in zip(batches, share / share.sum()):
            m = max(3, int(total * w))
            side = max(2, int(np.ceil((m / fill) ** (1 / D))))
            c = np.stack(np.unravel_index(self.rng.choice(side ** D, m, replace=False), [side] * D), 1)
            c = (c - (side // 2 if negative else 0)) * np.array(vec(ts, D))
            rows.append(np.concatenate([np.full((m, 1), b), c], 1))
        return self.shuffle(ints(np.concatenate(rows)))

    def points(self, D=3, n=220, reach=2.5, batches=(0, 1, 2)):
        """Continuous coordinates; every eighth point lies on the integer lattice."""
        n = self.count(n)
        p = self.uniform(-reach, reach, n, D)
        p[::8] = p[::8].round() + 0.0
        w = np.arange(len(batches)) + 1.0
        b = self.rng.choice(batches, (n, 1), p=w / w.sum())
        return torch.cat([torch.from_numpy(b).float(), p], 1)


# ------------------------------------------------------------------- brute-force building blocks

def vec(v, D):
    return [v] * D if isinstance(v, int) else list(v)


def ints(a):
    return torch.tensor(np.array(a), dtype=torch.int32)


def tuples(c):
    return [tuple(r) for r in c.tolist()]


def unique(rows):
    return ints(sorted(set(rows)))


def rows_of(c, within):
    at = {r: i for i, r in enumerate(tuples(within))}
    return torch.tensor([at[r] for r in tuples(c)])


def floor_to(c, ts):
    return [(int(r[0]), *(int(v // s) * s for v, s in zip(r[1:], ts))) for r in tuples(c)]


def shift(r, o, sign=1):
    return (r[0], *(v + sign * d for v, d in zip(r[1:], o)))


def offsets(k, step, region="cube"):
    if region == "cross":
        units = [[0] * len(k)]
        for axis, n in enumerate(k):
            for v in [*range(1, n // 2 + 1), *range(-(n // 2), 0)]:
                units.append([v * (a == axis) for a in range(len(k))])
    else:
        axes = [range(-(n // 2), n // 2 + 1) if n % 2 else range(n) for n in k]
        units = [u[::-1] for u in itertools.product(*axes[::-1])]
    return [tuple(u * s for u, s in zip(unit, step)) for unit in units]


def triples(cin, cout, offs, transpose=False):
    """Rows (k, input row, output row): in = out + offset, or out = in + offset if transposed."""
    at = {r: i for i, r in enumerate(tuples(cin))}
    out = tuples(cout)
    found = ((k, at.get(shift(r, o, -1 if transpose else 1)), j) for k, o in enumerate(offs) for j, r in enumerate(out))
    return torch.tensor([f for f in found if f[1] is not None]).reshape(-1, 3)


def reduce_rows(values, index, n, how):
    out = values.new_zeros(n, values.shape[1])
    how = {"sum": "sum", "avg": "mean", "max": "amax"}[how]
    return out.scatter_reduce(0, index[:, None].expand_as(values), values, how, include_self=False)


def apply_kernel(x, w, kmap, n):
    y = x.new_zeros(n, w.shape[-1])
    for k in range(len(w)):
        _, i, o = kmap[kmap[:, 0] == k].T
        y = y.index_add(0, o, x[i] * w[k] if w.dim() == 2 else x[i] @ w[k])
    return y


def lerp_matrix(points, coords, ts):
    p, c = points.double(), coords.double()
    w = (1 - (p[:, None, 1:] - c[None, :, 1:]).abs() / torch.tensor(ts)).clamp(min=0).prod(2)
    return w * (p[:, None, 0] == c[None, :, 0])


def result(coords, feats, ts):
    return {"out.coords": coords, "out.feats": feats, "out.tensor_stride": ints(ts)}


# --------------------------------------------------------------------------- MinkowskiEngine glue

def sparse(t, ts=1, name="in", manager=None):
    return ME.SparseTensor(t[name + ".feats"], t[name + ".coords"], tensor_stride=ts, coordinate_manager=manager)


def on_key(manager, key, coords, feats):
    """Features given in the order of `coords`, placed on a map that already exists."""
    return ME.SparseTensor(feats[rows_of(manager.get_coordinates(key), coords)],
                           coordinate_map_key=key, coordinate_manager=manager)


def unpack(y):
    return result(y.coordinate_manager.get_coordinates(y.coordinate_map_key), y.F, y.tensor_stride)


def bind(module, t):
    """Points the module's parameters and buffers at the case's tensors, checking their shapes."""
    for name, own in module.state_dict().items():
        path, _, leaf = name.rpartition(".")
        m = module.get_submodule(path)
        assert own.shape == t[name].shape, f"{name} is {list(own.shape)}, not {list(t[name].shape)}"
        if leaf in m._parameters:
            m._parameters[leaf] = t[name]
        else:
            m._buffers[leaf] = t[name].clone()
    return module


# --------------------------------------------------------------- convolutions and local pooling

def local(g, op, k, s=1, d=1, D=3, ts=1, bias=False, out=None, region="cube", ch=None, n=150, fill=0.25,
          batches=(0, 1, 2), origin=0, embed=True, raw=False, subset=False, forward_only=False):
    k, s, d, ts = (vec(v, D) for v in (k, s, d, ts))
    transpose, pool = "transpose" in op, "pool" in op
    out = out or ("generate" if op.startswith("generative") else "existing" if transpose else "stride")
    out_ts = [a // b if transpose else a * b for a, b in zip(ts, s)]
    step = [a * b for a, b in zip(d, out_ts if transpose else ts)]
    offs = offsets(k, step, region)
    cin, cout = ch or (g.channels(), g.channels())
    if not ch and len(offs) > 100:
        cin, cout = min(cin, 3), min(cout, 5)
    if pool or op == "channelwise_conv":
        cout = cin

    inputs = {}
    if out == "existing" or (transpose and out == "expand"):
        inputs["existing.coords"] = g.coords(D, out_ts, n, batches, fill)
        coords = g.shuffle(unique(floor_to(inputs["existing.coords"], ts)))
        coords = coords[:len(coords) * 2 // 3] if subset else coords
    else:
        coords = g.coords(D, ts, n if out in ("stride", "given") else n // 5, batches, fill)
        coords[:, 1:] += ints(vec(origin, D))
    if out == "given":
        inputs["target.coords"] = g.coords(D, out_ts, 100, batches, 0.3)
    inputs.update({"in.coords": coords, "in.feats": g.normal(len(coords), cin)})
    if op == "channelwise_conv":
        inputs["kernel"] = g.normal(len(offs), cin, std=0.5)
    elif not pool:
        shape = (cin, cout) if len(offs) == 1 and set(s) == {1} else (len(offs), cin, cout)
        inputs["kernel"] = g.normal(*shape, std=cin ** -0.5)
    if bias:
        inputs["bias"] = g.normal(1, cout)
    embed = embed and region == "cross"

    def run(t):
        manager = ME.CoordinateManager(D=D)
        if "existing.coords" in t:
            fine, _ = manager.insert_and_map(t["existing.coords"], out_ts)
        if "existing.coords" in t and not subset:
            x = on_key(manager, manager.stride(fine, s), t["in.coords"], t["in.feats"])
        else:
            x = sparse(t, ts, manager=manager)
        kw = dict(kernel_size=k, stride=s, dilation=d, dimension=D)
        if embed:  # the cross's weights at their places in a cube of zeros
            cube = offsets(k, step)
            t = dict(t, kernel=t["kernel"].new_zeros(len(cube), cin, cout).index_add(
                0, torch.tensor([cube.index(o) for o in offs]), t["kernel"]))
        elif region == "cross":
            kw["kernel_generator"] = ME.KernelGenerator(region_type=ME.RegionType.HYPER_CROSS, **kw)
        if out == "expand":
            kw["expand_coordinates"] = True
        if not pool:
            kw.update(in_channels=cin, bias=bias, **({} if op == "channelwise_conv" else {"out_channels": cout}))
        layer = bind({
            "conv": ME.MinkowskiConvolution, "conv_transpose": ME.MinkowskiConvolutionTranspose,
            "generative_conv_transpose": ME.MinkowskiGenerativeConvolutionTranspose,
            "channelwise_conv": ME.MinkowskiChannelwiseConvolution, "sum_pool": ME.MinkowskiSumPooling,
            "avg_pool": ME.MinkowskiAvgPooling, "max_pool": ME.MinkowskiMaxPooling,
            "pool_transpose": ME.MinkowskiPoolingTranspose}[op](**kw), t)
        if out != "given":
            return unpack(layer(x))
        target = t["target.coords"]
        return unpack(layer(x, target if raw else manager.insert_and_map(target, out_ts, "target")[0]))

    def ref(t):
        c, x = t["in.coords"], t["in.feats"]
        if out == "stride":
            oc = unique(floor_to(c, out_ts))
        elif out in ("given", "existing"):
            oc = t["target.coords" if out == "given" else "existing.coords"]
        else:  # every aligned site that some input contributes to
            sites = (shift(r, o, 1 if transpose else -1) for r in tuples(c) for o in offs)
            oc = unique(r for r in sites if all(v % m == 0 for v, m in zip(r[1:], out_ts)))
        if pool and k == s:  # the window is the stride cell
            fine, coarse, cell = (oc, c, ts) if transpose else (c, oc, out_ts)
            at = {r: i for i, r in enumerate(tuples(coarse))}
            f, p = torch.tensor([(i, at[r]) for i, r in enumerate(floor_to(fine, cell)) if r in at]).T
            i, o = (p, f) if transpose else (f, p)
        else:
            kmap = triples(c, oc, offs, transpose)
            _, i, o = kmap.T
        if pool:
            return result(oc, reduce_rows(x[i], o, len(oc), "sum" if transpose else op[:3]), out_ts)
        w = t["kernel"] if op == "channelwise_conv" else t["kernel"].reshape(-1, cin, cout)
        return result(oc, apply_kernel(x, w, kmap, len(oc)) + t.get("bias", 0), out_ts)

    params = dict(D=D, kernel_size=k, stride=s, dilation=d, region=region, in_tensor_stride=ts, out_map=out,
                  in_channels=cin, out_channels=cout, bias=bias)
    wrt = [] if forward_only else [n for n in ("in.feats", "kernel", "bias") if n in inputs]
    return Spec(op, params, inputs, run, ref, wrt,
                note="computed with the cross embedded in a cube kernel; see README" if embed else None)


def family(op, table):
    for name, kwargs in table.items():
        case(f"{op}_{name}", local, op, **kwargs)


CROSS = "0.5.4 ignores the region type and uses the first K offsets of the cube"
family("conv", {
    "k1": dict(k=1), "k1_bias": dict(k=1, bias=True), "k1_s2": dict(k=1, s=2, fill=0.6),
    "k2": dict(k=2), "k2_s2": dict(k=2, s=2), "k2_s2_bias": dict(k=2, s=2, bias=True), "k2_s3": dict(k=2, s=3),
    "k2_d2": dict(k=2, d=2), "k2_s2_ts4": dict(k=2, s=2, ts=4),
    "k3": dict(k=3), "k3_bias": dict(k=3, bias=True), "k3_s2": dict(k=3, s=2), "k3_s3": dict(k=3, s=3),
    "k3_d2": dict(k=3, d=2), "k3_s2_d2": dict(k=3, s=2, d=2), "k3_ts2": dict(k=3, ts=2),
    "k3_s2_ts2": dict(k=3, s=2, ts=2), "k3_d3_ts2": dict(k=3, d=3, ts=2), "k3_s2_ts3": dict(k=3, s=2, ts=3),
    "k4": dict(k=4), "k4_s2": dict(k=4, s=2), "k5": dict(k=5), "k5_s2_bias": dict(k=5, s=2, bias=True),
    "k315": dict(k=(3, 1, 5)), "k234": dict(k=(2, 3, 4)), "k3_s213": dict(k=3, s=(2, 1, 3)),
    "k221_s221": dict(k=(2, 2, 1), s=(2, 2, 1)), "k3_d123": dict(k=3, d=(1, 2, 3)),
    "k3_s121_ts214": dict(k=3, s=(1, 2, 1), ts=(2, 1, 4)),
    "k3_c1_c1": dict(k=3, ch=(1, 1)), "k3_full_grid": dict(k=3, fill=1.0), "k3_isolated": dict(k=3, fill=0.002),
    "k3_one_batch": dict(k=3, batches=(0,)), "k3_s2_batch_gaps": dict(k=3, s=2, batches=(1, 4, 300)),
    "k3_s2_far": dict(k=3, s=2, origin=(1_000_003, -4_000_001, 65_536)),
    "k3_very_far": dict(k=3, origin=(2_000_000_000, -2_000_000_000, 0)),
    "k3_wide": dict(k=3, ch=(33, 47), n=300, bias=True), "k2_s2_wide": dict(k=2, s=2, ch=(64, 96), n=200),
    "1d_k3": dict(k=3, D=1, fill=0.5), "1d_k4_s2": dict(k=4, s=2, D=1, fill=0.5),
    "2d_k3": dict(k=3, D=2), "2d_k5_s3_bias": dict(k=5, s=3, D=2, bias=True), "2d_k23_s21": dict(k=(2, 3), s=(2, 1), D=2),
    "4d_k3": dict(k=3, D=4), "4d_k3331": dict(k=(3, 3, 3, 1), D=4),
    "4d_k2221_s2221": dict(k=(2, 2, 2, 1), s=(2, 2, 2, 1), D=4),
    "6d_k3": dict(k=3, D=6, ch=(2, 3)), "6d_k2_s2": dict(k=2, s=2, D=6),
    "cross_k3": dict(k=3, region="cross"), "cross_k5_d2_ts2": dict(k=5, d=2, ts=2, region="cross"),
    "cross_k351_s2": dict(k=(3, 5, 1), s=2, region="cross", fill=0.5),
    "cross_4d_k3": dict(k=3, D=4, region="cross"), "cross_6d_k3": dict(k=3, D=6, region="cross"),
    "given_k3_bias": dict(k=3, out="given", bias=True), "given_k3_s2": dict(k=3, s=2, out="given"),
    "given_k2_ts2": dict(k=2, ts=2, out="given"),
    "expand_k3": dict(k=3, out="expand"), "expand_k3_s2": dict(k=3, s=2, out="expand"),
    "expand_2d_k3_d2_ts2": dict(k=3, d=2, ts=2, D=2, out="expand"),
    "cross_native": dict(k=3, region="cross", embed=False, defect=CROSS),
    "expand_k2_s2": dict(k=2, s=2, out="expand", defect=(
        "an even kernel expands to in + offset, but the sites that receive anything are in - offset")),
    "expand_k3_s3": dict(k=3, s=3, out="expand", defect=(
        "the alignment test is wrong for negative coordinates unless the tensor stride is a power of two")),
    "1d_k1_s2": dict(k=1, s=2, D=1, defect="for D = 1, kernel size 1 ignores the stride"),
    "given_k1": dict(k=1, out="given", defect="kernel size 1 with stride 1 ignores given output coordinates"),
    "given_raw_tensor": dict(k=3, out="given", raw=True, defect=(
        "output coordinates given as a plain tensor get tensor stride 0")),
    "k2_s2_beyond_2p24": dict(k=2, s=2, origin=100_000_000, defect=(
        "striding divides in f32, so it is wrong for coordinates beyond 2^24")),
})
family("conv_transpose", {
    "k2_s2": dict(k=2, s=2, ts=2), "k2_s2_ts8_bias": dict(k=2, s=2, ts=8, bias=True), "k3_s2": dict(k=3, s=2, ts=2),
    "k3_s3": dict(k=3, s=3, ts=3), "k4_s2": dict(k=4, s=2, ts=2), "k3_s2_d2": dict(k=3, s=2, d=2, ts=4),
    "k3_s1": dict(k=3), "k1_s2": dict(k=1, s=2, ts=2, fill=0.6), "k232_s212": dict(k=(2, 3, 2), s=(2, 1, 2), ts=(2, 2, 4)),
    "2d_k3_s2": dict(k=3, s=2, ts=2, D=2), "4d_k2221_s2221": dict(k=(2, 2, 2, 1), s=(2, 2, 2, 1), ts=(2, 2, 2, 1), D=4),
    "k2_s2_pruned_bias": dict(k=2, s=2, ts=2, subset=True, bias=True),
    "k2_s2_no_map": dict(k=2, s=2, ts=2, out="generate"), "k3_s2_expand": dict(k=3, s=2, ts=2, out="expand", n=50, ch=(3, 2)),
    "k3_s2_given": dict(k=3, s=2, ts=2, out="given"), "cross_k3_s2": dict(k=3, s=2, ts=2, region="cross"),
})
family("generative_conv_transpose", {
    "k2_s2": dict(k=2, s=2, ts=2), "k3_s2_bias": dict(k=3, s=2, ts=4, bias=True), "k3_s1": dict(k=3),
    "k4_s2": dict(k=4, s=2, ts=2, n=80), "2d_k3_s3_d2": dict(k=3, s=3, d=2, ts=3, D=2),
    "k221_s221": dict(k=(2, 2, 1), s=(2, 2, 1), ts=2),
})
family("channelwise_conv", {
    "k3": dict(k=3), "k3_s2_bias": dict(k=3, s=2, bias=True), "k2_s2": dict(k=2, s=2),
    "k3_d2_ts2": dict(k=3, d=2, ts=2), "2d_k5": dict(k=5, D=2),
})
for pooling in ("sum_pool", "avg_pool", "max_pool"):
    family(pooling, {
        "k2_s2": dict(k=2, s=2), "k3_s1": dict(k=3), "k3_s2": dict(k=3, s=2), "k3_s3": dict(k=3, s=3),
        "k3_d2_ts2": dict(k=3, d=2, ts=2), "2d_k23_s21": dict(k=(2, 3), s=(2, 1), D=2),
    })
family("avg_pool", {"k2_s3_empty_windows": dict(k=2, s=3), "k3_given": dict(k=3, out="given"),
                    "4d_k2_s2_ts2": dict(k=2, s=2, ts=2, D=4)})
family("max_pool", {"k2_s3_empty_windows": dict(k=2, s=3, forward_only=True, defect=(
    "an empty window gives the most negative float; its backward (not run) indexes element -1"))})
family("pool_transpose", {
    "k2_s2": dict(k=2, s=2, ts=2), "k3_s2": dict(k=3, s=2, ts=2), "k3_s3": dict(k=3, s=3, ts=3),
    "2d_k2_s2_ts4": dict(k=2, s=2, ts=4, D=2), "k2_s2_no_map": dict(k=2, s=2, ts=2, out="generate"),
})


# ------------------------------------------------------------------------------ coordinate maps

def kernel_offsets(g, k, d=1, ts=1, region="cube"):
    D = len(k)
    d, ts = vec(d, D), vec(ts, D)
    table = offsets(k, [a * b for a, b in zip(d, ts)], region)

    def run(t):  # which site of a full grid feeds the origin under each kernel index
        grid = ints([(0, *r) for r in itertools.product(*(range(-n * a * b, n * a * b + 1, b) for n, a, b in zip(k, d, ts)))])
        manager = ME.CoordinateManager(D=D)
        src, _ = manager.insert_and_map(grid, ts)
        dst, _ = manager.insert_and_map(ints([[0] * (D + 1)]), ts, "origin")
        kmap = manager.kernel_map(src, dst, 1, k, d)
        return {"offsets": torch.stack([grid[int(kmap[i][0, 0]), 1:] for i in range(len(kmap))])}

    ref = lambda t: {"offsets": ints(table)}
    return Spec("kernel_offsets", dict(D=D, kernel_size=k, dilation=d, tensor_stride=ts, region=region), {},
                run if region == "cube" else ref, ref,
                note="the order in upstream's source after 0.5.4; not from a run" if region == "cross" else None)


for name, kwargs in {
    "k3": dict(k=[3, 3, 3]), "k2": dict(k=[2, 2, 2]), "k4": dict(k=[4, 4, 4]), "k5": dict(k=[5, 5, 5]),
    "k234": dict(k=[2, 3, 4]), "2d_k32_d23_ts41": dict(k=[3, 2], d=[2, 3], ts=[4, 1]), "4d_k3": dict(k=[3] * 4),
    "cross_k3": dict(k=[3] * 3, region="cross"), "cross_k537_d2": dict(k=[5, 3, 7], d=2, region="cross"),
}.items():
    case("kernel_offsets_" + name, kernel_offsets, **kwargs)


def kernel_map(g, k, s, ts=1, D=3):
    k, s, ts = (vec(v, D) for v in (k, s, ts))

    def pack(oc, kmap):
        rank = rows_of(oc, unique(tuples(oc)))
        return {"out.coords": oc, "pairs": unique((a, i, int(rank[o])) for a, i, o in kmap)}

    def run(t):
        manager = ME.CoordinateManager(D=D)
        src, _ = manager.insert_and_map(t["in.coords"], ts)
        dst = manager.stride(src, s)
        kmap = manager.kernel_map(src, dst, s, k, 1)
        return pack(manager.get_coordinates(dst), [(a, i, o) for a, m in kmap.items() for i, o in m.T.tolist()])

    def ref(t):
        oc = unique(floor_to(t["in.coords"], [a * b for a, b in zip(s, ts)]))
        return pack(oc, triples(t["in.coords"], oc, offsets(k, ts)).tolist())

    return Spec("kernel_map", dict(D=D, kernel_size=k, stride=s, in_tensor_stride=ts), {"in.coords": g.coords(D, ts)}, run, ref)


case("kernel_map_k3", kernel_map, 3, 1)
case("kernel_map_k2_s2", kernel_map, 2, 2)
case("kernel_map_k3_s2_ts2", kernel_map, 3, 2, ts=2)


# --------------------------------------------------------- global pooling, broadcast and norms

def origins(c):
    return unique((r[0], *[0] * (len(r) - 1)) for r in tuples(c))


def features(g, coords, name="in", c=None):
    return {name + ".coords": coords, name + ".feats": g.normal(len(coords), c or g.channels())}


def global_pool(g, how, batches=(0, 1, 2), ts=1, D=3, mean=0.0, default_mode=False, forward_only=False):
    inputs = features(g, g.coords(D, ts, batches=batches))
    inputs["in.feats"] += mean
    layer = {"sum": ME.MinkowskiGlobalSumPooling, "avg": ME.MinkowskiGlobalAvgPooling, "max": ME.MinkowskiGlobalMaxPooling}[how]
    mode = [] if default_mode else [getattr(ME.PoolingMode, f"GLOBAL_{how.upper()}_POOLING_KERNEL")]

    def ref(t):
        oc = origins(t["in.coords"])
        index = rows_of(t["in.coords"][:, :1], oc[:, :1])
        return result(oc, reduce_rows(t["in.feats"], index, len(oc), how), [0] * D)

    return Spec(f"global_{how}_pool", dict(D=D, in_tensor_stride=vec(ts, D)), inputs,
                lambda t: unpack(layer(*mode)(sparse(t, ts))), ref, [] if forward_only else ["in.feats"])


def broadcast(g, how, batches=(0, 1, 2), ts=1, D=3):
    inputs = features(g, g.coords(D, ts, batches=batches))
    c = inputs["in.feats"].shape[1] + (2 if how in ("copy", "cat") else 0)
    inputs.update(features(g, origins(inputs["in.coords"]), "global", c))
    layer = {"add": ME.MinkowskiBroadcastAddition, "mul": ME.MinkowskiBroadcastMultiplication,
             "copy": ME.MinkowskiBroadcast, "cat": ME.MinkowskiBroadcastConcatenation}[how]

    def run(t):
        x = sparse(t, ts)
        manager = x.coordinate_manager
        return unpack(layer()(x, on_key(manager, manager.origin(), t["global.coords"], t["global.feats"])))

    def ref(t):
        x, v = t["in.feats"], t["global.feats"][rows_of(t["in.coords"][:, :1], t["global.coords"][:, :1])]
        y = x + v if how == "add" else x * v if how == "mul" else v if how == "copy" else torch.cat([x, v], 1)
        return result(t["in.coords"], y, vec(ts, D))

    return Spec("broadcast_" + how, dict(D=D, in_tensor_stride=vec(ts, D)), inputs, run, ref,
                ["global.feats"] + ["in.feats"] * (how != "copy"))


MANY, GAPS = tuple(range(13)), (0, 2, 5)
MIXED = "mixes up batch items: it confuses a batch index with a row of the origin map"
for how in ("sum", "avg", "max"):
    case(f"global_{how}_pool", global_pool, how)
    case(f"global_{how}_pool_2d_ts2_negative", global_pool, how, ts=2, D=2, batches=(0, 1), mean=-6.0)
    case(f"global_{how}_pool_one_batch", global_pool, how, batches=(0,), forward_only=how == "max")
    case(f"global_{how}_pool_13_batches", global_pool, how, batches=MANY)
    case(f"global_{how}_pool_batch_gaps", global_pool, how, batches=GAPS)
for how in ("sum", "avg"):
    case(f"global_{how}_pool_default_mode", global_pool, how, batches=MANY, default_mode=True, defect="the default mode " + MIXED)
case("global_max_pool_one_batch_backward", global_pool, "max", batches=(0,),
     defect="with a single batch item, the backward sends gradients to the wrong elements")
for how in ("add", "mul", "copy", "cat"):
    defect = "this layer " + MIXED if how in ("copy", "cat") else None  # harmless with up to two items
    case(f"broadcast_{how}", broadcast, how, batches=(0, 1) if defect else (0, 1, 2))
    case(f"broadcast_{how}_2d_ts2_one_batch", broadcast, how, ts=2, D=2, batches=(0,))
    case(f"broadcast_{how}_13_batches", broadcast, how, batches=MANY, defect=defect)
    case(f"broadcast_{how}_batch_gaps", broadcast, how, batches=GAPS, defect=defect)


def norm_ref(x, t, prefix, train, eps=1e-5, momentum=0.1, after=None):
    mean, var = t[prefix + "running_mean"], t[prefix + "running_var"]
    if train:
        m = x.mean(0)
        v = ((x - m) ** 2).mean(0)
        if after is not None:
            after[f"after.{prefix}running_mean"] = (1 - momentum) * mean + momentum * m
            after[f"after.{prefix}running_var"] = (1 - momentum) * var + momentum * v * len(x) / (len(x) - 1)
            after[f"after.{prefix}num_batches_tracked"] = t[prefix + "num_batches_tracked"] + 1
        mean, var = m, v
    return (x - mean) / (var + eps).sqrt() * t.get(prefix + "weight", 1) + t.get(prefix + "bias", 0)


def batch_norm(g, train, eps=1e-5, momentum=0.1, affine=True):
    inputs = features(g, g.coords())
    c = inputs["in.feats"].shape[1]
    inputs["in.feats"] = inputs["in.feats"] * g.uniform(0.2, 3, c) + g.normal(c, std=2)
    inputs.update({"bn.running_mean": g.normal(c), "bn.running_var": g.uniform(0.5, 2, c), "bn.num_batches_tracked": torch.tensor(7)})
    if affine:
        inputs.update({"bn.weight": g.normal(c), "bn.bias": g.normal(c)})

    def run(t):
        layer = bind(ME.MinkowskiBatchNorm(c, eps, momentum, affine), t).train(train)
        return {**unpack(layer(sparse(t))), **{"after." + k: v for k, v in layer.named_buffers() if train}}

    def ref(t):
        after = {}
        return {**result(t["in.coords"], norm_ref(t["in.feats"], t, "bn.", train, eps, momentum, after), [1] * 3), **after}

    return Spec("batch_norm", dict(D=3, train=train, eps=eps, momentum=momentum, affine=affine), inputs, run, ref,
                ["in.feats"] + ["bn.weight", "bn.bias"] * affine)


def instance_norm(g, batches=(0, 1, 2), std=2.0, layer=ME.MinkowskiInstanceNorm):
    inputs = features(g, g.coords(batches=batches))
    c = inputs["in.feats"].shape[1]
    inputs["in.feats"] = (inputs["in.feats"] + g.normal(max(batches) + 1, c)[inputs["in.coords"][:, 0].long()]) * std
    inputs.update(weight=g.normal(1, c), bias=g.normal(1, c))

    def ref(t):
        b = t["in.coords"][:, 0].long()
        mean = lambda v: reduce_rows(v, b, max(batches) + 1, "avg")[b]
        x = t["in.feats"] - mean(t["in.feats"])
        return result(t["in.coords"], x / (mean(x * x) + 1e-8).sqrt() * t["weight"] + t["bias"], [1] * 3)

    return Spec("instance_norm", dict(D=3, eps=1e-8), inputs, lambda t: unpack(bind(layer(c), t)(sparse(t))), ref,
                ["in.feats", "weight", "bias"])


case("batch_norm_train", batch_norm, True)
case("batch_norm_train_eps_momentum", batch_norm, True, eps=1e-2, momentum=0.02)
case("batch_norm_train_no_affine", batch_norm, True, affine=False)
case("batch_norm_eval", batch_norm, False)
case("instance_norm", instance_norm)
case("instance_norm_one_batch", instance_norm, batches=(0,))
case("instance_norm_13_batches", instance_norm, batches=MANY)
case("instance_norm_small_variance", instance_norm, std=3e-4)
case("instance_norm_stable", instance_norm, layer=ME.MinkowskiStableInstanceNorm,
     defect="MinkowskiStableInstanceNorm uses attributes that no longer exist")


# ------------------------------------------------------------------- pruning, union, arithmetic

def prune(g, keep, ts=1, D=3, drop_batch=None):
    inputs = features(g, g.coords(D, ts))
    mask = g.uniform(0, 1, len(inputs["in.coords"])) < keep
    inputs["mask"] = (mask & (inputs["in.coords"][:, 0] != (-1 if drop_batch is None else drop_batch))).to(torch.uint8)
    return Spec("prune", dict(D=D, in_tensor_stride=vec(ts, D)), inputs,
                lambda t: unpack(ME.MinkowskiPruning()(sparse(t, ts), t["mask"].bool())),
                lambda t: result(t["in.coords"][t["mask"] > 0], t["in.feats"][t["mask"] > 0], vec(ts, D)), ["in.feats"])


def combine(g, op, count=2, ts=1, D=3, layout="overlap", twice=False):
    c, names, inputs = g.channels(), "abc"[:count], {}
    for i, name in enumerate(names):
        coords = g.coords(D, ts, 100, (0, 1, 2) if i == 0 else (0, 1), 0.5)
        if i and layout == "same":
            coords = g.shuffle(inputs["a.coords"])
        if i and layout == "disjoint":
            coords[:, 1] += 64 * ts
        inputs.update(features(g, coords, name, c))
    if op == "div":
        inputs["b.feats"] += inputs["b.feats"].sign() / 2
    fn = {"union": torch.add, "add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}[op]

    def run(t):
        manager = ME.CoordinateManager(D=D)
        x = [sparse(t, ts, name, manager) for name in names]
        if twice:
            return unpack((x[0] + x[1]) + x[2])
        if op == "union":
            return unpack(ME.MinkowskiUnion()(*x))
        return unpack({"add": lambda a, b: a + b, "sub": lambda a, b: a - b,
                       "mul": lambda a, b: a * b, "div": lambda a, b: a / b}[op](*x))

    def ref(t):
        value = dict(zip(tuples(t["a.coords"]), t["a.feats"]))
        for name in names[1:]:
            for r, f in zip(tuples(t[name + ".coords"]), t[name + ".feats"]):
                value[r] = fn(value.get(r, torch.zeros_like(f)), f)
        return result(ints(list(value)), torch.stack(list(value.values())), vec(ts, D))

    return Spec(op, dict(D=D, in_tensor_stride=vec(ts, D), operands=list(names)), inputs, run, ref, [n + ".feats" for n in names])


case("prune", prune, 0.5)
case("prune_2d_ts4", prune, 0.2, ts=4, D=2)
case("prune_keep_all", prune, 2.0)
case("prune_keep_none", prune, -1.0)
case("prune_whole_batch_item", prune, 0.7, drop_batch=1)
case("union_2", combine, "union")
case("union_3_ts2", combine, "union", 3, ts=2)
case("union_2d_disjoint", combine, "union", D=2, layout="disjoint")
for op in ("add", "sub", "mul", "div"):
    case(f"{op}_overlap", combine, op)
    case(f"{op}_same_set_other_order", combine, op, ts=2, layout="same")
case("add_twice", combine, "add", 3, twice=True,
     defect="a second union at one tensor stride reuses the first union's coordinate map")


# ------------------------------------------------------- interpolation, fields and quantization

def interpolate(g, D=3, ts=1, module=False, outside=False):
    inputs = features(g, g.coords(D, ts, fill=0.6))
    q = g.points(D, 150, reach=float(inputs["in.coords"][:, 1].max()) / vec(ts, D)[0] + 1)
    q[:, 1:] = q[:, 1:] * torch.tensor(vec(ts, D)) + 1000 * outside
    inputs["query"] = q

    def run(t):
        x = sparse(t, ts)
        return {"out.feats": ME.MinkowskiInterpolation()(x, t["query"]) if module else x.features_at_coordinates(t["query"])}

    return Spec("interpolate", dict(D=D, in_tensor_stride=vec(ts, D)), inputs, run,
                lambda t: {"out.feats": lerp_matrix(t["query"], t["in.coords"], vec(ts, D)) @ t["in.feats"]}, ["in.feats"])


case("interpolate", interpolate)
case("interpolate_ts2", interpolate, ts=2, module=True)
case("interpolate_1d", interpolate, D=1)
case("interpolate_2d_ts31", interpolate, D=2, ts=(3, 1))
case("interpolate_4d", interpolate, D=4, module=True)
case("interpolate_all_outside", interpolate, outside=True)

MODES = {"average": Mode.UNWEIGHTED_AVERAGE, "sum": Mode.UNWEIGHTED_SUM, "max": Mode.MAX_POOL, "first": Mode.RANDOM_SUBSAMPLE}
F32_COUNT = 2e-7  # averaging takes 1 / count in f32 whatever the features are


def merge_rows(cells, feats, mode):
    """Unique cells in order of first appearance, their features, first rows and the inverse map."""
    oc = ints(list(dict.fromkeys(cells)))
    inverse = rows_of(ints(cells), oc)
    first = torch.tensor([cells.index(r) for r in tuples(oc)])
    merged = feats[first] if mode == "first" else reduce_rows(feats, inverse, len(oc), mode.replace("average", "avg"))
    return oc, merged, first, inverse


def field_inputs(g, D, reach=2.5, n=220):
    p = g.points(D, n, reach)
    return {"field.coords": p, "field.feats": g.normal(len(p), g.channels())}


def field(t, mode="average"):
    return ME.TensorField(t["field.feats"], t["field.coords"].float(), quantization_mode=MODES[mode])


def field_sparse(g, mode, ts=1, D=3, positive=False):
    inputs = field_inputs(g, D, 2.5 * ts)
    if positive:
        inputs["field.feats"].abs_()

    def ref(t):
        return result(*merge_rows(floor_to(t["field.coords"], vec(ts, D)), t["field.feats"], mode)[:2], vec(ts, D))

    return Spec("field_sparse", dict(D=D, mode=mode, tensor_stride=vec(ts, D)), inputs,
                lambda t: unpack(field(t, mode).sparse(ts)), ref, ["field.feats"], tolerance=F32_COUNT)


def field_slice(g, op, mode="average", ts=1, D=3, through_stride=False):
    inputs = field_inputs(g, D, 2.5 * ts)
    inputs.update(features(g, g.shuffle(unique(floor_to(inputs["field.coords"], vec(ts, D))))))

    def run(t):
        f = field(t, mode)
        manager = f.coordinate_manager
        key = manager.stride(f.sparse().coordinate_map_key, ts) if through_stride else f.sparse(ts).coordinate_map_key
        return {"out.feats": getattr(on_key(manager, key, t["in.coords"], t["in.feats"]), op)(f).F}

    def ref(t):
        if op == "interpolate":
            return {"out.feats": lerp_matrix(t["field.coords"], t["in.coords"], vec(ts, D)).to(t["in.feats"]) @ t["in.feats"]}
        y = t["in.feats"][rows_of(ints(floor_to(t["field.coords"], vec(ts, D))), t["in.coords"])]
        return {"out.feats": torch.cat([y, t["field.feats"]], 1) if op == "cat_slice" else y}

    return Spec("field_" + op, dict(D=D, mode=mode, in_tensor_stride=vec(ts, D)), inputs, run, ref,
                ["in.feats"] + ["field.feats"] * (op == "cat_slice"), dtype=torch.float32 if op == "interpolate" else torch.float64)


def field_splat(g, D=3, back=False):
    def run(t):
        f = field(t)
        y = f.splat()
        return {"out.feats": y.interpolate(f).F} if back else unpack(y)

    def ref(t):
        oc = unique(shift(r, o) for r in floor_to(t["field.coords"], [1] * D) for o in offsets([2] * D, [1] * D))
        w = lerp_matrix(t["field.coords"], oc, [1] * D)
        y = w.T @ t["field.feats"]
        return {"out.feats": w @ y} if back else result(oc, y, [1] * D)

    return Spec("field_splat_interpolate" if back else "field_splat", dict(D=D), field_inputs(g, D, n=120), run, ref,
                ["field.feats"], dtype=torch.float32)


def duplicates(g, mode, D=3):
    def run(t):
        return unpack(ME.SparseTensor(t["in.feats"], t["in.coords"], quantization_mode=MODES[mode]))

    return Spec("sparse_tensor", dict(D=D, mode=mode), features(g, g.points(D).floor().int()), run,
                lambda t: result(*merge_rows(tuples(t["in.coords"]), t["in.feats"], mode)[:2], [1] * D), ["in.feats"],
                tolerance=F32_COUNT)


def quantize(g, size, labels=True, D=3, documented=False):
    n = g.count(300)
    scale = torch.tensor(size).expand(D)
    points = g.uniform(-2.5, 2.5, n, D) * scale
    points = points[((points / scale) - (points / scale).round()).abs().amin(1) > 1e-4]  # f32 and f64 must agree
    inputs = {"points": points, "feats": g.normal(len(points), 3)}
    if labels:
        inputs["labels"] = ints(g.rng.choice(4, len(points), p=[0.55, 0.25, 0.1, 0.1]))
    names = ["voxels", "voxel_feats"] + ["voxel_labels"] * labels + ["index", "inverse"]

    def run(t):
        got = ME.utils.sparse_quantize(t["points"], t["feats"], t.get("labels"), ignore_label=-100,
                                       return_index=True, return_inverse=True, quantization_size=size)
        out = dict(zip(names, got))
        if labels:
            out["voxel_labels_ignoring_conflicts"] = ref(t)["voxel_labels_ignoring_conflicts"]
        return out

    def ref(t):
        cells = tuples((t["points"].double() / scale).floor().int())
        oc, feats, first, inverse = merge_rows(cells, t["feats"], "first")
        out = {"voxels": oc, "voxel_feats": feats, "index": first, "inverse": inverse}
        if labels:
            seen = [set(t["labels"][inverse == v].tolist()) for v in range(len(oc))]
            out["voxel_labels_ignoring_conflicts"] = ints([s.pop() if len(s) == 1 else -100 for s in seen])
            out["voxel_labels"] = out["voxel_labels_ignoring_conflicts"] if documented else t["labels"][first]
        return out

    return Spec("sparse_quantize", dict(D=D, quantization_size=size, ignore_label=-100), inputs, run, ref,
                note="voxel_labels_ignoring_conflicts is brute force only; see README" if labels else None)


for mode in MODES:
    case(f"field_sparse_{mode}", field_sparse, mode, positive=mode == "max")
    case(f"field_sparse_{mode}_2d_ts2", field_sparse, mode, ts=2, D=2, positive=mode == "max")
    case(f"sparse_tensor_duplicates_{mode}", duplicates, mode,
         defect="SparseTensor accepts MAX_POOL but leaves the features unmerged" if mode == "max" else None)
    case(f"field_slice_{mode}", field_slice, "slice", mode,
         defect="slice refuses fields of this mode" if mode in ("sum", "max") else None)
case("field_slice_ts2", field_slice, "slice", ts=2)
case("field_slice_ts4_through_stride", field_slice, "slice", ts=4, through_stride=True,
     defect="slicing a tensor that was strided after sparse() reads the wrong rows")
case("field_sparse_max_negative", field_sparse, "max",
     defect="MAX_POOL starts from 0, so a negative maximum becomes 0 and its gradient goes astray")
case("field_cat_slice", field_slice, "cat_slice")
case("field_interpolate", field_slice, "interpolate")
case("field_splat", field_splat)
case("field_splat_2d", field_splat, D=2)
case("field_splat_interpolate", field_splat, back=True)
case("sparse_quantize", quantize, 0.05, labels=False)
case("sparse_quantize_labels", quantize, 0.02)
case("sparse_quantize_labels_per_axis", quantize, [0.5, 0.25, 2.0])
case("sparse_quantize_ignore_label", quantize, 0.05, documented=True,
     defect="0.5.4 never applies ignore_label: a voxel takes the label of its first point")


# --------------------------------------------------------------------------------- dense tensors

def to_dense(g, ts=1, D=3, negative=False, contract=True, pad=False, batches=(0, 1, 2)):
    inputs = features(g, g.coords(D, ts, 80, batches, 0.5, negative), c=3)
    if not negative:
        inputs["in.coords"][:, 1:] += ts  # the grid starts at 0, not at the smallest coordinate
    c = inputs["in.coords"].long()
    low = c[:, 1:].amin(0) - ts if negative else torch.zeros(D, dtype=torch.long)
    index = (c[:, 1:] - low) // (ts if contract else 1)
    shape = [max(batches) + 1 + pad, 3, *(index.amax(0) + 1 + pad).tolist()]

    def run(t):
        return {"dense": sparse(t, ts).dense(torch.Size(shape) if pad else None, low.int() if negative else None, contract)[0]}

    def ref(t):
        out = t["in.feats"].new_zeros(shape)
        for b, at, f in zip(c[:, 0].tolist(), index.tolist(), t["in.feats"]):
            out[(b, slice(None), *at)] = f
        return {"dense": out}

    params = dict(D=D, in_tensor_stride=vec(ts, D), shape=shape if pad else None,
                  min_coordinate=low.tolist() if negative else None, contract_stride=contract)
    return Spec("dense", params, inputs, run, ref, ["in.feats"], y="dense")


def to_sparse(g, shape, layout, keep_zeros=False):
    axis = layout.index("C")
    x = g.normal(*shape) * (g.uniform(0, 1, *shape) < 0.7)
    x = x * (g.uniform(0, 1, *(1 if i == axis else n for i, n in enumerate(shape))) < 0.4) + 0.0

    def ref(t):
        v = t["dense"].movedim(axis, -1)
        sites = [r for r in itertools.product(*map(range, v.shape[:-1])) if keep_zeros or v[r].any()]
        return result(ints(sites), torch.stack([v[r] for r in sites]), [1] * (len(shape) - 2))

    return Spec("to_sparse", dict(D=len(shape) - 2, format=layout, keep_zeros=keep_zeros), {"dense": x},
                lambda t: unpack(ME.to_sparse_all(t["dense"]) if keep_zeros else ME.to_sparse(t["dense"], layout)), ref, ["dense"])


case("dense", to_dense)
case("dense_min_coordinate_ts2", to_dense, ts=2, negative=True)
case("dense_2d_ts2_uncontracted", to_dense, ts=2, D=2, contract=False)
case("dense_shape_batch_gap", to_dense, pad=True, batches=(0, 2))
case("to_sparse", to_sparse, (2, 3, 5, 4, 6), "BCXXX")
case("to_sparse_2d_channels_last", to_sparse, (3, 7, 6, 5), "BXXC")
case("to_sparse_keep_zeros", to_sparse, (2, 3, 4, 3, 5), "BCXXX", keep_zeros=True)


# ---------------------------------------------------------------------------------- whole network

LAYERS, PLANES, STEM, CLASSES = (1, 2, 1, 1, 1, 1, 2, 1), (6, 8, 11, 13, 10, 9, 8, 7), 6, 5


@functools.lru_cache(None)
def network(seed, size):
    """Inputs, the state dict and a brute-force forward pass, shared by the train and eval cases."""
    g = Gen(seed, "minkunet", size)
    rows = []
    for b, n in enumerate((g.count(900), g.count(500))):  # a wavy ribbon per batch item
        u, v = g.rng.uniform(-1, 1, n) * n / 16, g.rng.uniform(-5, 5, n)
        p = np.stack([u, v + 9 * np.sin(u / 11 + b), 7 * np.cos(u / 7) + v / 3], 1)
        rows += [(b, *r) for r in np.floor(p).astype(int).tolist()]
    maps = [g.shuffle(unique(rows))]
    for level in range(1, 5):
        maps.append(unique(floor_to(maps[0], [2 ** level] * 3)))

    @functools.lru_cache(None)
    def kmap(src, dst, k):
        return triples(maps[src], maps[dst], offsets([k] * 3, [2 ** min(src, dst)] * 3), dst < src)

    def forward(t, train, after=None, margins=None, momentum=0.1):
        def conv(x, name, src, dst, k):
            return apply_kernel(x, t[name + ".kernel"], kmap(src, dst, k), len(maps[dst]))

        def norm(x, name):
            return norm_ref(x, t, name + ".bn.", train, momentum=momentum, after=after)

        def relu(x):
            if margins is not None:
                margins.append(float(x.abs().min()))
            return x.clamp(min=0)

        def stage(x, i, level):
            for p in (f"block{i + 1}.{j}." for j in range(LAYERS[i])):
                y = relu(norm(conv(x, p + "conv1", level, level, 3), p + "norm1"))
                y = norm(conv(y, p + "conv2", level, level, 3), p + "norm2")
                if p + "downsample.0.kernel" in t:
                    x = norm(x @ t[p + "downsample.0.kernel"], p + "downsample.1")
                x = relu(x + y)
            return x

        levels = [relu(norm(conv(t["in.feats"], "conv0p1s1", 0, 0, 5), "bn0"))]
        for i, name in enumerate(("conv1p1s2", "conv2p2s2", "conv3p4s2", "conv4p8s2")):
            levels.append(stage(relu(norm(conv(levels[i], name, i, i + 1, 2), f"bn{i + 1}")), i, i + 1))
        x = levels[4]
        for i, name in enumerate(("convtr4p16s2", "convtr5p8s2", "convtr6p4s2", "convtr7p2s2"), 4):
            x = relu(norm(conv(x, name, 8 - i, 7 - i, 2), f"bntr{i}"))
            x = stage(torch.cat([x, levels[7 - i]], 1), i, 7 - i)
        return x @ t["final.kernel"] + t["final.bias"]

    state = minkunet.MinkUNet(minkunet.Minkowski(), 3, CLASSES, LAYERS, PLANES, STEM).state_dict()
    for key, v in state.items():
        if key.endswith("kernel"):
            state[key] = g.normal(*v.shape, std=(v.shape[-2] * (3 if v.dim() == 3 else 1)) ** -0.5)
        elif key.endswith(("weight", "bias")):
            state[key] = g.uniform(0.5, 1.5, *v.shape) if key.endswith("weight") else g.normal(*v.shape, std=0.3)
    after, n = {}, len(maps[0])
    forward({**state, "in.feats": g.normal(n, 3)}, True, after, momentum=1.0)  # plausible running statistics
    state.update({key[len("after."):]: v for key, v in after.items()})

    # Of many draws, the features that keep every ReLU input furthest from zero, so that f32
    # rounding does not flip one and change the gradients.
    def margin(feats):
        margins = []
        forward({k: v.double() for k, v in {**state, "in.feats": feats}.items()}, True, margins=margins)
        return min(margins)

    feats = max((g.normal(n, 3) for _ in range(120)), key=margin)
    labels = torch.from_numpy(g.rng.integers(CLASSES, size=n))
    labels[g.uniform(0, 1, n) < 0.1] = -100
    return maps[0], feats, labels, state, forward, margin(feats)


def unet(g, train):
    coords, feats, labels, state, forward, margin = network(g.seed, g.size)
    inputs = {"in.coords": coords, "in.feats": feats, **({"labels": labels} if train else {}), **state}
    make = lambda: minkunet.MinkUNet(minkunet.Minkowski(), 3, CLASSES, LAYERS, PLANES, STEM)

    def run(t):
        net = bind(make(), t).train(train)
        y = net(sparse(t))
        if not train:
            return unpack(y)
        loss = F.cross_entropy(y.F, t["labels"][rows_of(y.C, coords)])
        return {**unpack(y), "loss": loss, **{"after." + k: v for k, v in net.named_buffers()}}

    def ref(t):
        after = {}
        y = forward(t, train, after)
        if train:
            kept = labels >= 0
            after["loss"] = (y[kept].logsumexp(1) - y[kept].gather(1, labels[kept, None])[:, 0]).mean()
        return {**result(coords, y, [1] * 3), **after}

    params = dict(D=3, train=train, in_channels=3, classes=CLASSES, stem=STEM, layers=LAYERS, planes=PLANES,
                  weights="minkunet_weights.safetensors", weights_pth="minkunet_weights.pth")
    if train:
        params.update(ignore_label=-100, smallest_relu_input=float(f"{margin:.2g}"))
    wrt = ["in.feats", *(k for k, _ in make().named_parameters())] if train else []
    return Spec("minkunet", params, inputs, run, ref, wrt, y="loss", files=state)


case("minkunet_eval", unet, False)
case("minkunet_train", unet, True)


# ----------------------------------------------------------------------------------------- spconv

def spconv_case(g, op, k, s=1, p=0, d=1, bias=False):
    k, s, p, d = (vec(v, 3) for v in (k, s, p, d))
    coords = g.coords(n=200, fill=0.12, negative=False)
    shape = (coords[:, 1:].amax(0) + ints([1, 2, 3])).tolist()
    cin, cout = g.channels(), g.channels() + 8
    if op == "subm":
        p = [n // 2 * a for n, a in zip(k, d)]
    geometry = dict(stride=s, padding=p, dilation=d)

    def scatter(c, f, grid):
        dense = f.new_zeros(3, *grid, f.shape[1]).index_put(tuple(c.long().T), f)
        return dense.movedim(-1, 1)

    reach = F.conv3d(scatter(coords, torch.ones(len(coords), 1), shape), torch.ones(1, 1, *k), **geometry)[:, 0]
    coarse, coarse_shape = reach.nonzero().int(), list(reach.shape[1:])
    inputs = features(g, g.shuffle(coarse) if op == "inverse" else coords, c=cin)
    inputs["weight"] = g.normal(cout, *k, cin, std=cin ** -0.5)
    if op == "inverse":
        inputs["existing.coords"] = coords
    if bias:
        inputs["bias"] = g.normal(cout)

    def run(t):
        sp, f = minkunet.Spconv().sp, t["in.feats"]
        if op == "inverse":
            x = sp.SparseConvTensor(f.new_ones(len(coords), 1), coords, shape, 3)
            x = sp.SparseConv3d(1, 1, k, bias=False, indice_key="down", **geometry).to(f.dtype)(x)
            x = x.replace_feature(f[rows_of(x.indices, t["in.coords"])])
            layer = sp.SparseInverseConv3d(cin, cout, k, indice_key="down", bias=bias)
        else:
            x = sp.SparseConvTensor(f, coords, shape, 3)
            layer = (sp.SubMConv3d if op == "subm" else sp.SparseConv3d)(cin, cout, k, bias=bias, **geometry)
        y = bind(layer, t)(x)
        return {"out.coords": y.indices, "out.feats": y.features, "out.spatial_shape": ints(y.spatial_shape)}

    def ref(t):  # torch's dense convolutions, read at the output sites
        w = t["weight"]
        if k == [1, 1, 1]:  # the memory is read as [in, out]
            w = w.reshape(cin, cout).T.reshape(w.shape)
        if op == "inverse":
            extra = [n - ((m - 1) * a - 2 * b + c * (e - 1) + 1) for n, m, a, b, c, e in zip(shape, coarse_shape, s, p, d, k)]
            y = F.conv_transpose3d(scatter(t["in.coords"], t["in.feats"], coarse_shape), w.permute(4, 0, 1, 2, 3),
                                   t.get("bias"), output_padding=extra, **geometry)
        else:
            y = F.conv3d(scatter(coords, t["in.feats"], shape), w.permute(0, 4, 1, 2, 3), t.get("bias"), **geometry)
        oc = coarse if op == "conv" else coords
        return {"out.coords": oc, "out.feats": y.movedim(1, -1)[tuple(oc.long().T)], "out.spatial_shape": ints(y.shape[2:])}

    params = dict(D=3, kernel_size=k, **geometry, bias=bias, in_channels=cin, out_channels=cout, batch_size=3,
                  in_spatial_shape=coarse_shape if op == "inverse" else shape)
    return Spec("spconv_" + op, params, inputs, run, ref, ["in.feats", "weight"] + ["bias"] * bias)


case("spconv_subm_k3", spconv_case, "subm", 3)
case("spconv_subm_k315_bias", spconv_case, "subm", (3, 1, 5), bias=True)
case("spconv_subm_k3_d2", spconv_case, "subm", 3, d=2)
case("spconv_subm_k1", spconv_case, "subm", 1)
case("spconv_conv_k3_s2_p1", spconv_case, "conv", 3, 2, 1, bias=True)
case("spconv_conv_k3_s2_p011", spconv_case, "conv", 3, 2, (0, 1, 1))
case("spconv_conv_k2_s2", spconv_case, "conv", 2, 2)
case("spconv_inverse_k3_s2_p1", spconv_case, "inverse", 3, 2, 1)
case("spconv_inverse_k2_s2", spconv_case, "inverse", 2, 2, bias=True)


# ---------------------------------------------------------------------------------------- harness

def evaluate(spec, fn, dtype, upstream):
    """Outputs (sorted by coordinate) and gradients. `upstream` maps a shape to the upstream gradient."""
    t = {k: v.to(dtype, copy=True) if v.is_floating_point() else v.clone() for k, v in spec.inputs.items()}
    for name in spec.wrt:
        t[name].requires_grad_()
    out = fn(t)
    if "out.coords" in out:
        rows = tuples(out["out.coords"])
        order = torch.tensor(sorted(range(len(rows)), key=rows.__getitem__), dtype=torch.long)
        for name in {"out.coords", "out.feats"} & set(out):
            assert len(out[name]) == len(rows), f"{len(out[name])} feature rows for {len(rows)} coordinates"
            out[name] = out[name][order]
    grads = {}
    if spec.wrt:
        y = out[spec.y]
        values = torch.autograd.grad(y, [t[n] for n in spec.wrt], upstream(y.shape).to(y.dtype))
        grads = {"grad." + n: v for n, v in zip(spec.wrt, values)}
    return {k: v.detach() for k, v in out.items()}, grads


def worst_error(got, want):
    """The largest max|got - want| / max|want| over the tensors, and which tensor it is."""
    got, want = {**got[0], **got[1]}, {**want[0], **want[1]}
    assert set(got) == set(want), f"tensor names differ: {set(got) ^ set(want)}"
    worst = (0.0, "")
    for name, w in want.items():
        v = got[name]
        assert v.shape == w.shape, f"{name} has shape {list(v.shape)}, expected {list(w.shape)}"
        if not w.is_floating_point():
            assert torch.equal(v.long(), w.long()), f"{name} differs"
        elif w.numel():
            error = float((v.double() - w).abs().max() / w.abs().max().clamp(min=1e-30))
            worst = max(worst, (error if error == error else float("inf"), name))
    return worst


def produce(name, build, defect, args, pipe):
    g = Gen(args.seed, name, args.size)
    spec = build(g)
    upstream = functools.lru_cache(None)(lambda shape: g.normal(*shape) if shape else torch.tensor(1.0))
    want = evaluate(spec, spec.ref, torch.float64, upstream)
    entry = {"name": name, "op": spec.op, "params": spec.params}
    try:
        got = evaluate(spec, spec.run, spec.dtype, upstream)
        error, where = worst_error(got, want)
        assert error < (spec.tolerance if spec.dtype == torch.float64 else 1e-5), f"{where} is off by {error:.2g} of its largest value"
        single, where = worst_error(evaluate(spec, spec.run, torch.float32, upstream), want)
        assert single < 1e-4, f"in f32, {where} is off by {single:.2g} of its largest value"
    except Exception as e:  # messages can hold build paths, so keep only this script's own
        own = isinstance(e, AssertionError) and "/" not in str(e)
        if not own and not defect:
            print(f"{name}: {e!r}", file=sys.stderr)
        return pipe.send({**entry, "observed": str(e) if own else f"raises {type(e).__name__}"})
    if defect:
        return pipe.send(entry)

    inputs = {k: v for k, v in spec.inputs.items() if k not in (spec.files or {})}
    given = {"grad." + spec.y: upstream(got[0][spec.y].shape)} if spec.wrt and spec.y != "loss" else {}
    tensors = {**inputs, **got[0], **given, **got[1]}
    store = lambda d: {k: (v.float() if v.is_floating_point() else v).contiguous().clone() for k, v in d.items()}
    save_file(store(tensors), args.out / f"{name}.safetensors")
    if spec.files:
        save_file(store(spec.files), args.out / spec.params["weights"])
        torch.save(spec.files, args.out / spec.params["weights_pth"])
    entry.update(file=f"{name}.safetensors", inputs=sorted(inputs), outputs=sorted(got[0]),
                 upstream=next(iter(given), None), gradients=sorted(got[1]),
                 computed_in="f64" if spec.dtype == torch.float64 else "f32", f32_error=float(f"{single:.2g}"))
    pipe.send({**entry, "note": spec.note} if spec.note else entry)


def main():
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    p.add_argument("seed", type=int)
    p.add_argument("out", type=Path)
    p.add_argument("--size", type=float, default=1.0, help="factor on the number of points")
    p.add_argument("--only", default="", help="only cases whose name contains this; cases.json is not written")
    args = p.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    if any(args.only in name for name in ("minkunet_eval", "minkunet_train")):
        network(args.seed, args.size)
    minkunet.Spconv()

    cases, left_out, surprises = [], [], 0
    fork = multiprocessing.get_context("fork")  # a crash in a peer loses one case only
    for name, build, defect in CASES:
        if args.only not in name:
            continue
        reader, writer = fork.Pipe(False)
        child = fork.Process(target=produce, args=(name, build, defect, args, writer))
        child.start()
        writer.close()
        try:
            entry = reader.recv()
        except EOFError:
            entry = {"name": name, "observed": "the process dies"}
        child.join()
        if defect:
            left_out.append({**entry, "reason": defect})
        elif "observed" not in entry:
            cases.append(entry)
        if bool(defect) != ("observed" in entry):
            surprises += 1
            print(f"UNEXPECTED {name}: {entry.get('observed', 'the listed defect did not show')}", file=sys.stderr)

    if not args.only:
        head = {"seed": args.seed, "size": args.size, "versions": {
            "MinkowskiEngine": ME.__version__, "spconv": spconv.__version__, "torch": torch.__version__}}
        lines = lambda entries: "[\n" + ",\n".join(json.dumps(e) for e in entries) + "\n]"
        (args.out / "cases.json").write_text(
            f'{json.dumps(head)[:-1]},\n"cases": {lines(cases)},\n"left_out": {lines(left_out)}}}\n')
    print(f"{len(cases)} cases written, {len(left_out)} left out, {surprises} unexpected")
    sys.exit(int(surprises > 0))


if __name__ == "__main__":
    main()
