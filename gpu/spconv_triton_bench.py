"""Times a half-precision MinkUNet in spconv-triton, maps included, with the JSON lines of `minkowski bench`."""

import argparse
import json
import os
import statistics
import time
from typing import Any

import minkunet
import spconv_triton.pytorch
import torch
from bench import load_scene


class SpconvTriton(minkunet.Spconv):
    """The spconv layer factory on the Triton port, which needs none of the workarounds for the CPU."""

    def __init__(self) -> None:
        self.sp = spconv_triton.pytorch


def measure(args: argparse.Namespace, scene: str, train: bool) -> dict[str, Any]:
    device, engine = torch.device(args.device), SpconvTriton()
    coords = torch.from_numpy(load_scene(scene)).to(device)
    batch, shape = engine.extent(coords)
    net = minkunet.MinkUNet(engine, 3, 20, *minkunet.NETS[args.net]).to(device).train(train)
    feats, labels = torch.randn(len(coords), 3, device=device), torch.randint(20, (len(coords),), device=device)
    if not train:
        net, feats = net.half(), feats.half()
    sgd = torch.optim.SGD(net.parameters(), lr=0.01)

    times = []
    for _ in range(args.warmup + args.repeat):
        start = time.perf_counter()
        with torch.set_grad_enabled(train), torch.autocast(device.type, torch.float16, enabled=train):
            logits = net(engine.sp.SparseConvTensor(feats, coords, shape, batch)).features
        if train:
            sgd.zero_grad()
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            sgd.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return {
        "bench": "train" if train else "infer",
        "engine": "spconv-triton",
        "net": args.net,
        "scene": os.path.basename(scene),
        "voxels": len(coords),
        "parameters": sum(p.numel() for p in net.parameters()),
        "median_ms": round(statistics.median(times[args.warmup :]), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--net", default="34C", choices=minkunet.NETS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--repeat", type=int, default=20)
    parser.add_argument("--warmup", type=int, default=5)
    args = parser.parse_args()
    for train in (False, True):
        for scene in args.scenes:
            print(json.dumps(measure(args, scene, train)), flush=True)


if __name__ == "__main__":
    main()
