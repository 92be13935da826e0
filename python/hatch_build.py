"""Puts the onnxsplit command in the wheel, and its Go source in the sdist."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMAND = "./cmd/onnxsplit"

# The binary is static, so on Linux it suits either C library.
PLATFORMS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
    "windows/arm64": "win_arm64",
}


class GoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building onnxsplit needs Go on PATH: https://go.dev/dl/")
        root = Path(self.root)
        self.module = root / "go" if (root / "PKG-INFO").exists() else root.parent
        self.scratch = tempfile.TemporaryDirectory()
        if self.target_name == "sdist":
            build_data["force_include"].update({str(f): f"go/{f.relative_to(self.module)}" for f in self.sources()})
            return
        platform = "/".join(self.go("env", "GOOS", "GOARCH"))
        if platform not in PLATFORMS:
            raise RuntimeError(f"onnxsplit has no wheel for {platform}, only for {', '.join(PLATFORMS)}")
        self.go("build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", self.scratch.name, COMMAND)
        build_data["shared_scripts"].update({str(f): f.name for f in Path(self.scratch.name).iterdir()})
        build_data.update(pure_python=False, tag=f"py3-none-{PLATFORMS[platform]}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def sources(self) -> list[Path]:
        folders = self.go("list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", COMMAND)
        files = [f for folder in folders for f in Path(folder).iterdir() if f.is_file()]
        wanted = {".go", ".s", ".mod", ".sum", ".html", ".css", ".txt", ".py"}
        return [f for f in files if f.suffix in wanted and not f.name.endswith("_test.go")]

    def go(self, *args: str) -> list[str]:
        env = os.environ | {"CGO_ENABLED": "0"}
        return subprocess.check_output(["go", *args], cwd=self.module, env=env, encoding="utf-8").splitlines()
