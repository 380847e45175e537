#!/usr/bin/env python3
"""Loads a MinkUNet that was trained here into MinkowskiEngine, and compares the logits.

    cargo run --release --example checkpoint -- --export FOLDER
    "$(./setup)" parity.py FOLDER
"""

import sys
from pathlib import Path

sys.dont_write_bytecode = True
TOLERANCE = 1e-4


def main() -> None:
    import minkunet
    from safetensors.torch import load_file

    folder = Path(sys.argv[1])
    engine, scene = minkunet.Minkowski(), load_file(folder / "scene.safetensors")
    net = minkunet.MinkUNet(engine, 3, 2, (1,) * 8, (8,) * 8, stem=8).eval()
    net.load_state_dict(load_file(folder / "unet.safetensors"), strict=True)
    logits = net(engine.tensor(scene["coords"], scene["feats"])).F.detach()
    difference = float((logits - scene["logits"]).abs().max())
    print(f"largest difference {difference:.1e}, largest logit {float(logits.abs().max()):.1f}")
    sys.exit(0 if difference <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
