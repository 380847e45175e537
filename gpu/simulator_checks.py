"""Checks that need the GPU simulator's counters and its seeded scheduler. Run under its `with-cuda`.

simulator_checks.py MINKOWSKI [SCENE...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# The multiply-adds of one half-precision mma.
MMA = 16 * 8 * 16
Table = dict[str, dict[str, str]]


def run(*arguments: object, **settings: str) -> subprocess.CompletedProcess[str]:
    command = [sys.argv[1], *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done


def counted(scene: str, precision: str, *arguments: str, repeat: int = 1) -> tuple[dict[str, int], Table, dict[str, str]]:
    """The benchmark's line, the counters per kernel and those of the host, over the whole process."""
    runs = ("--device", "cuda", "--precision", precision, "--repeat", repeat, "--warmup", "0")
    done = run("bench", scene, *runs, *arguments, PTXSIM_STATS="1", PTXSIM_RACES="0", PTXSIM_UNINIT="0")
    header, *rows, host = (line.split()[1:] for line in done.stderr.splitlines() if line.startswith("ptxsim:"))
    kernels = {row[-1]: dict(zip(header, row)) for row in rows}
    return json.loads(done.stdout), kernels, dict(entry.split("=") for entry in host)


def require(holds: bool, what: str) -> None:
    print(("ok      " if holds else "FAILED  ") + what, flush=True)
    if not holds:
        sys.exit(1)


def same_bits_under_three_schedules() -> None:
    reports = {run("check", "--device", "cuda", "--voxels", 200, PTXSIM_SEED=seed).stdout for seed in "012"}
    require(len(reports) == 1, f"three seeds give the same bits: {', '.join(min(reports).splitlines()[-2:])}")


def the_large_tiles_are_right() -> None:
    for only, tile in (("odd channels", "conv_128x96"), ("linear", "conv_128x64")):
        done = run("check", "--device", "cuda", "--voxels", 21_000, "--only", only, PTXSIM_STATS="1")
        require(tile in done.stderr, f"{tile}: {done.stdout.splitlines()[-1]}")


def training_follows_the_cpu() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("demo", "--steps", 1, "--out", folder / "town")

        def losses(device: str, precision: str) -> list[float]:
            out = folder / f"{device}-{precision}"
            recipe = ("--preset", "aerial", "--config", Path(__file__).with_name("small.toml"), "--steps", 4)
            mixed = ["--mixed-precision"] if precision == "bf16" else []
            run("train", *recipe, "--train", folder / "town/demo.laz", "--device", device, *mixed, "--out", out)
            return [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]

        want = losses("cpu", "f32")
        for precision, bound in (("f32", 1e-3), ("bf16", 5e-2)):
            error = max(abs(got / loss - 1) for got, loss in zip(losses("cuda", precision), want, strict=True))
            require(error < bound, f"{precision} training losses are within {error:.1e} of the CPU's")


def an_inference_is_cheap_to_drive() -> None:
    """The counters include building the model, so this takes what a second inference adds to them."""

    def totals(repeat: int) -> tuple[int, int]:
        _, kernels, host = counted("synthetic:1500", "f16", "--only", "infer", "--nets", "34C", repeat=repeat)
        return sum(int(row["launches"]) for row in kernels.values()), int(host["dtoh_copies"])

    launches, reads = (two - one for two, one in zip(totals(2), totals(1), strict=True))
    require(0 < launches <= 250, f"MinkUNet34C launches {launches} kernels")
    require(reads <= 6, f"it reads back {reads} times")


def nothing_spills() -> None:
    """Assembles every kernel of the newest build, also the tile shapes that no small scene selects."""
    builds = Path(sys.argv[1]).parent.glob("build/candle-minkowski-kernels-*/out/conv_mma.ptx")
    folder = max(builds, key=lambda path: path.stat().st_mtime).parent
    for architecture in ("sm_80", "sm_90"):
        spilled: dict[str, int] = {}
        for module in folder.glob("*.ptx"):
            command = ["ptxas", f"-arch={architecture}", "-v", str(module), "-o", os.devnull]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
            found = re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", report)
            spilled.update((name, int(size)) for name, size in found)
        culprits = [name for name, size in spilled.items() if size]
        require(bool(spilled) and not culprits, f"of {len(spilled)} kernels, {culprits or 'none'} spill on {architecture}")


def few_products_are_wasted(scene: str) -> None:
    line, kernels, _ = counted(scene, "f16", "--only", "conv", "--channels", "32")
    ratio = MMA * sum(int(row["mma"]) for row in kernels.values()) / (line["pairs"] * 32 * 32)
    require(1 <= ratio <= 2.3, f"a 3x3x3 convolution does {ratio:.2f} times the useful products on {Path(scene).stem}")


if __name__ == "__main__":
    same_bits_under_three_schedules()
    the_large_tiles_are_right()
    training_follows_the_cpu()
    an_inference_is_cheap_to_drive()
    nothing_spills()
    for path in sys.argv[2:]:
        few_products_are_wasted(path)
