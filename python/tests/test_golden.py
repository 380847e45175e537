"""The calls with which the golden vectors were made, on this package."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

with mock.patch.dict(os.environ):
    sys.modules["spconv"] = mock.Mock()
    import generate

FOLDER = Path(generate.__file__).parent
RECORDED = json.loads((FOLDER / "cases.json").read_text())
BUILD = {name: build for name, build, _ in generate.CASES}


def spec_of(name):
    return BUILD[name](generate.Gen(RECORDED["seed"], name, RECORDED["size"]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "case", [case for case in RECORDED["cases"] if "spconv" not in case["op"]], ids=lambda case: case["name"]
)
def test_results_are_the_recorded_ones(case, dtype):
    spec, stored = spec_of(case["name"]), load_file(FOLDER / case["file"])
    spec.inputs.update({name: stored[name] for name in case["inputs"]})
    if "weights" in case["params"]:
        spec.inputs.update(load_file(FOLDER / case["params"]["weights"]))
    got = generate.evaluate(spec, spec.run, dtype, lambda _: stored.get(case["upstream"], torch.tensor(1.0)))
    error, where = generate.worst_error(got, ({name: stored[name] for name in case["outputs"] + case["gradients"]}, {}))
    assert error < (1e-4 if case["op"] == "minkunet" else 1e-5), where


# The recorded cases have `sparse_quantize` as it is in the release, and this one as it is documented.
@pytest.mark.parametrize("name", [case["name"] for case in RECORDED["left_out"] if case["op"] != "sparse_quantize"])
def test_the_faults_of_the_release_are_not_copied(name):
    spec = spec_of(name)
    upstream = lambda shape: torch.randn(shape, generator=torch.Generator().manual_seed(1))
    got, want = (generate.evaluate(spec, way, torch.float64, upstream) for way in (spec.run, spec.ref))
    error, where = generate.worst_error(got, want)
    assert error < 1e-5, where
