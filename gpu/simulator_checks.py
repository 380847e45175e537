"""Checks that need the counters and the seeded scheduler of `gpu/ptxsim`. Run under `with-cuda`.

simulator_checks.py MINKOWSKI [SCENE...]
"""

import ctypes
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The multiply-adds of one half-precision mma.
MMA = 16 * 8 * 16
MULTIPROCESSORS = 132
SMALL_SCENE = "synthetic:400"
# The only kernels whose results the host reads. Running just these gives every launch its real size.
SIZING = "insert,find_leaders,span_sums,scan_spans,compact,round_down"
UNCHECKED = {"PTXSIM_RACES": "0", "PTXSIM_UNINIT": "0"}
NETWORK = ("--nets", "34C", "--only")

failures: list[str] = []


def run(*arguments: object, **settings: str) -> subprocess.CompletedProcess[str]:
    command = [sys.argv[1], *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done


@dataclass
class Counts:
    """Of a whole process."""

    line: dict[str, Any]
    kernels: dict[str, dict[str, float]]
    host: dict[str, int]

    @staticmethod
    def of(done: subprocess.CompletedProcess[str]) -> "Counts":
        header, *rows, host = (line.split()[1:] for line in done.stderr.splitlines() if line.startswith("ptxsim:"))
        # candle's kernels have a dash for their registers.
        kernels = {row[-1]: {name: float(cell) for name, cell in zip(header, row[:-1]) if cell != "-"} for row in rows}
        line = json.loads(done.stdout) if done.stdout.startswith("{") else {}
        return Counts(line, kernels, {name: int(count) for name, count in (entry.split("=") for entry in host)})

    def column(self, name: str, kernels: str = "") -> dict[str, float]:
        return {kernel: row[name] for kernel, row in self.kernels.items() if re.match(kernels, kernel)}

    def total(self, name: str, kernels: str = "") -> float:
        return sum(self.column(name, kernels).values())


def bench(scene: str, *arguments: str, repeat: int = 1, only: str = "", precision: str = "f16") -> Counts:
    runs = ("--device", "cuda", "--precision", precision, "--repeat", repeat, "--warmup", "0")
    return Counts.of(run("bench", scene, *runs, *arguments, PTXSIM_STATS="1", PTXSIM_ONLY=only, **UNCHECKED))


def require(holds: bool, what: str) -> None:
    print(("ok      " if holds else "FAILED  ") + what, flush=True)
    failures.extend([] if holds else [what])


def same_bits_under_three_schedules() -> None:
    reports = {run("check", "--device", "cuda", "--voxels", 200, PTXSIM_SEED=seed).stdout for seed in "012"}
    require(len(reports) == 1, f"three seeds give the same bits: {', '.join(min(reports).splitlines()[-2:])}")


def a_planted_race_between_streams_is_caught() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def made(function: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        assert getattr(driver, function)(ctypes.byref(handle), *arguments) == 0, function
        return handle

    assert driver.cuInit(0) == 0 and driver.cuCtxSetCurrent(made("cuDevicePrimaryCtxRetain", 0)) == 0
    size, writer, reader, event = ctypes.c_size_t(64), made("cuStreamCreate", 1), made("cuStreamCreate", 1), made("cuEventCreate", 0)

    def copies(is_ordered: bool) -> bool:
        source, target = made("cuMemAlloc_v2", size), made("cuMemAlloc_v2", size)
        assert driver.cuMemsetD8Async(source, 1, size, writer) == 0
        if is_ordered:
            assert driver.cuEventRecord(event, writer) == 0 and driver.cuStreamWaitEvent(reader, event, 0) == 0
        return bool(driver.cuMemcpyDtoDAsync_v2(target, source, size, reader) == 0)

    require(copies(True) and not copies(False), "a second stream may read after an event, and is caught without one")


def the_large_tiles_are_right() -> None:
    for only, voxels, tile in (("odd channels", 20_000, "128x96"), ("linear", 20_000, "128x64")):
        done = run("check", "--device", "cuda", "--voxels", voxels, "--only", only, PTXSIM_STATS="1")
        conflicts = Counts.of(done).column("bank_conflicts", f"conv_(exact_)?{tile}")
        require(len(conflicts) == 4, f"the {tile} tile in {len(conflicts)} formats: {done.stdout.splitlines()[-1]}")
        require(not any(conflicts.values()), f"it meets {sum(conflicts.values()):.0f} bank conflicts")


def training_follows_the_cpu() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("demo", "--steps", 1, "--out", folder / "town")

        def losses(device: str, *flags: str) -> list[float]:
            out = folder / "".join([device, *flags])
            recipe = ("--preset", "aerial", "--config", Path(__file__).with_name("small.toml"), "--steps", 4)
            run("train", *recipe, "--train", folder / "town/demo.laz", "--device", device, *flags, "--out", out)
            return [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]

        want = losses("cpu")
        for precision, flags, bound in (("f32", [], 1e-3), ("TF32", ["--tf32"], 2e-2), ("bf16", ["--mixed-precision"], 5e-2)):
            error = max(abs(got / loss - 1) for got, loss in zip(losses("cuda", *flags), want, strict=True))
            require(error < bound, f"{precision} training losses are within {error:.1e} of the CPU's")


def a_step_is_cheap_to_drive(scene: str) -> None:
    """The counters include building the model, so this takes what a second step adds to them."""
    for group, most_launches in (("infer", 150), ("train", 700)):
        one, two = (bench(scene, *NETWORK, group, repeat=repeat, only=SIZING) for repeat in (1, 2))
        launches, host = two.total("launches") - one.total("launches"), Counter(two.host) - Counter(one.host)
        require(0 < launches <= most_launches, f"{group}: {launches:.0f} launches, {host['allocations']} allocations")
        require(0 < host["dtoh_copies"] <= 2 + (group == "train"), f"{group}: {host['dtoh_copies']} reads back")


def the_reads_come_before_the_first_convolution() -> None:
    runs = ("--device", "cuda", "--precision", "f16", "--repeat", 1, "--warmup", 0)
    trace = run("bench", SMALL_SCENE, *runs, *NETWORK, "infer", PTXSIM_TRACE="1", PTXSIM_ONLY=SIZING, **UNCHECKED).stderr
    before, found, after = trace.partition("ptxsim-trace: conv_")
    require(bool(found) and "read back" in before and "read back" not in after, "nothing is read after the first convolution")


def the_convolutions_fill_the_gpu(scene: str) -> None:
    counts, products = bench(scene, *NETWORK, "train", only=SIZING), "conv_|weight_gradient"
    blocks, resident = (min(counts.column(name, products).values()) for name in ("least_blocks", "blocks_per_sm"))
    require(blocks >= MULTIPROCESSORS and resident >= 2, f"{Path(scene).stem}: at least {blocks:.0f} blocks, {resident:.0f} on a multiprocessor")


def the_stem_wastes_little_and_no_tile_has_bank_conflicts() -> None:
    counts = bench(SMALL_SCENE, "--nets", "14A", "--only", "train")
    # The voxels of that scene, as `minkowski bench` makes them.
    voxels = [(x, y, math.floor(9 * math.sin(x / 17) + 7 * math.cos(y / 13))) for x in range(20) for y in range(20)]
    pairs = sum(all(abs(p - q) <= 2 for p, q in zip(a, b)) for a in voxels for b in voxels)
    ratio = counts.total("fma", "conv_narrow") / (pairs * 3 * 32)
    require(1 <= ratio <= 4, f"the stem does {ratio:.2f} times the useful products")
    conflicts = counts.column("bank_conflicts", "conv_|weight_gradient")
    require(len(conflicts) >= 5 and not any(conflicts.values()), f"{len(conflicts)} convolution kernels meet {sum(conflicts.values()):.0f} bank conflicts")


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


def little_is_wasted(scene: str) -> None:
    counts, name = bench(scene, "--only", "conv", "--channels", "32"), Path(scene).stem
    ratio = MMA * counts.total("mma") / (counts.line["pairs"] * 32 * 32)
    require(1 <= ratio <= 2.3, f"{name}: a 3x3x3 convolution does {ratio:.2f} times the useful products")
    maps = "insert|find_leaders|span_sums|scan_spans|compact|neighbours|count_digits|place_digits|arrange"
    ratio = 32 * counts.total("sectors", maps) / (counts.total("bytes_read", maps) + counts.total("bytes_written", maps))
    require(0 < ratio <= 3, f"{name}: its map touches {ratio:.2f} times the sectors that its bytes would fill")


if __name__ == "__main__":
    scenes = sys.argv[2:]
    same_bits_under_three_schedules()
    a_planted_race_between_streams_is_caught()
    the_large_tiles_are_right()
    training_follows_the_cpu()
    a_step_is_cheap_to_drive(scenes[0] if scenes else SMALL_SCENE)
    the_reads_come_before_the_first_convolution()
    the_stem_wastes_little_and_no_tile_has_bank_conflicts()
    nothing_spills()
    for path in scenes:
        the_convolutions_fill_the_gpu(path)
        little_is_wasted(path)
    sys.exit(bool(failures))
