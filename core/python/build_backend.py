"""maturin builds only the extension. This adds the program and the plugin files to its wheel.

They go in the wheel's data folders, so they land in the environment's `bin` and `lib/accelport`,
as `make install` lays them out.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

get_requires_for_build_wheel = maturin.get_requires_for_build_wheel

DATA = Path(__file__).parent / "wheel-data"


def _stage() -> None:
    command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--message-format=json-render-diagnostics",
    ]
    messages = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    shutil.rmtree(DATA, ignore_errors=True)
    for message in map(json.loads, messages.splitlines()):
        for file in map(Path, message.get("filenames", [])):
            if file.name == "accelport" or file.match("libaccelport_plugin_*.so"):
                folder = DATA / ("data/lib/accelport" if file.suffix else "scripts")
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    _stage()
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
