"""Copies the binary, the root package's integration tests and the Python module, named by cargo's JSON, into a kit."""

import json
import shutil
import sys
from pathlib import Path


def main() -> None:
    kit, root = Path(sys.argv[1]), Path.cwd() / "Cargo.toml"
    for message in map(json.loads, sys.stdin):
        if message["reason"] != "compiler-artifact":
            continue
        target = message["target"]
        if target["name"] == "_engine":
            shutil.copy(message["filenames"][0], kit / "python/MinkowskiEngine/_engine.abi3.so")
        elif target["kind"] == ["bin"] and not message["profile"]["test"]:
            shutil.copy(message["executable"], kit / target["name"])
        elif target["kind"] == ["test"] and Path(message["manifest_path"]) == root:
            shutil.copy(message["executable"], kit / "tests" / target["name"])


if __name__ == "__main__":
    main()
