#!/usr/bin/env python3
"""Checks that other programs read the same values out of what `minkowski` writes.

Usage: other_readers.py BINARY [--pdal PDAL]. Needs laspy[lazrs,laszip] and numpy.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from numpy.typing import NDArray

Table = dict[str, NDArray[Any]]

MODEL = Path(__file__).resolve().parent.parent / "scene/tests/fixtures/model.safetensors"
# More than one chunk of a LAZ file.
POINTS = 51_000
# What PDAL calls the fields that are compared.
IN_PDAL = {
    "x": "X",
    "y": "Y",
    "z": "Z",
    "intensity": "Intensity",
    "classification": "Classification",
    "gps_time": "GpsTime",
    "red": "Red",
    "slope": "slope",
    "confidence": "confidence",
}


@dataclass
class Programs:
    binary: Path
    pdal: Path | None

    def segment(self, given: Path, name: str) -> Path:
        output = given.with_name(name)
        command = [self.binary, "segment", given, "-o", output, "--model", MODEL, "--confidence", "--overwrite"]
        # Some random codes are 7 or 18, which mean noise in a LAS file but not in the table made from it.
        subprocess.run([*map(str, command), "--all-points"], check=True, capture_output=True)
        return output

    def check_in_pdal(self, path: Path, expected: Table) -> None:
        if self.pdal is None:
            return
        dump = path.with_name("pdal.csv")
        reader: dict[str, Any] = {"filename": str(path)}
        if path.suffix in (".las", ".laz"):
            reader["use_eb_vlr"] = True
        elif path.suffix == ".csv":
            # The names in a csv file are the user's, and PDAL takes none but its own kind.
            reader |= {"header": ",".join(re.sub(r"\W", "_", name, flags=re.A) for name in read_csv(path)), "skip": 1}
        pipeline = json.dumps([reader, {"type": "writers.text", "filename": str(dump), "precision": 7}])
        subprocess.run([str(self.pdal), "pipeline", "--stdin"], input=pipeline, text=True, check=True)
        found = {name.lower(): values for name, values in read_csv(dump).items()}
        named = {name: found.get(name, found.get(IN_PDAL[name].lower())) for name in IN_PDAL if name in expected}
        for name, values in named.items():
            assert values is not None, f"PDAL finds no {name} in {path.name}"
            np.testing.assert_allclose(values, expected[name], 0, 1e-5, err_msg=f"{name} of {path.name} in PDAL")


def read_csv(path: Path) -> Table:
    with path.open(encoding="utf-8") as file:
        names = next(csv.reader(file))
        return dict(zip(names, np.loadtxt(file, delimiter=",").T))


def read_las(path: Path, backend: laspy.LazBackend | None = None) -> Table:
    cloud = laspy.read(path, laz_backend=backend)
    return {name: np.array(cloud[name]) for name in ["x", "y", "z", *list(cloud.point_format.dimension_names)[3:]]}


def random_las(path: Path, version: str, point_format: int) -> Path:
    """Every attribute is noise, but the points lie close together, so that labelling them is quick."""
    random = np.random.default_rng(point_format)
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.01), np.array([849_000.0, 6_277_000.0, 0.0])
    header.global_encoding.wkt = point_format >= 6
    header.add_extra_dim(laspy.ExtraBytesParams("slope", "f4"))
    header.add_extra_dim(laspy.ExtraBytesParams("Höhe über NN", "u1"))
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(POINTS, header=header))
    for field in cloud.point_format.dimensions:
        if field.kind == laspy.DimensionKind.FloatingPoint:
            cloud[field.name] = random.integers(0, 4000, POINTS) / 8
        else:
            highest = 400 if field.name in "XYZ" else min(field.max, 60_000)
            cloud[field.name] = random.integers(1 if "return" in field.name else 0, highest + 1, POINTS)
    cloud.write(path)
    return path


def check_las(programs: Programs, path: Path, expected: Table) -> None:
    for backend in (laspy.LazBackend.Lazrs, laspy.LazBackend.Laszip):
        found = read_las(path, backend)
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, 0, 1e-6, err_msg=f"{name} of {path.name} in {backend.name}")
    # PDAL reads no point format with wave packets, whoever wrote it.
    if "wavepacket_index" not in expected:
        programs.check_in_pdal(path, expected)


def check_point_format(programs: Programs, folder: Path, version: str, point_format: int) -> None:
    given = random_las(folder / "in.las", version, point_format)
    labels = read_csv(programs.segment(given, "out.csv"))
    expected = read_las(given) | {name: labels[name] for name in ("classification", "confidence")}
    for name in ("out.las", "out.laz"):
        check_las(programs, programs.segment(given, name), expected)


def check_new_files(programs: Programs, folder: Path, point_format: int) -> None:
    given = random_las(folder / "in.las", "1.4", point_format)
    table = programs.segment(given, "table.csv")
    expected = read_csv(table)
    for name, values in read_las(given).items():
        assert name == "classification" or np.allclose(expected[name], values, 0, 1e-7), f"{name} of {table.name}"
    for name in ("out.ply", "out.pcd", "out.csv"):
        programs.check_in_pdal(programs.segment(given, name), expected)
    for name in ("new.las", "new.laz"):
        check_las(programs, programs.segment(table, name), expected)


def main() -> None:
    parser = argparse.ArgumentParser(description="Reads the outputs of `minkowski` with laspy, LASzip and PDAL.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--pdal", type=Path, help="the pdal program, without which PLY and PCD are not checked")
    arguments = parser.parse_args()
    programs = Programs(arguments.binary.resolve(), arguments.pdal)
    with tempfile.TemporaryDirectory() as folder:
        for point_format, version in enumerate(["1.2"] * 4 + ["1.3"] * 2 + ["1.4"] * 5):
            check_point_format(programs, Path(folder), version, point_format)
            print(f"ok: LAS {version}, point format {point_format}", flush=True)
        for point_format in (6, 7, 8):
            check_new_files(programs, Path(folder), point_format)
            print(f"ok: other formats, and new LAS, from point format {point_format}", flush=True)


if __name__ == "__main__":
    main()
