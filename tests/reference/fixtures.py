"""Where the generators in this folder put their output."""

import json
from importlib.metadata import version
from pathlib import Path

CRATES = Path(__file__).resolve().parents[2] / "crates"


def folder(crate: str) -> Path:
    """The fixture folder of a crate."""
    path = CRATES / crate / "tests" / "fixtures"
    path.mkdir(parents=True, exist_ok=True)
    return path


def write_json(crate: str, name: str, package: str, content: dict[str, object]) -> None:
    """Writes a fixture that records the package which computed it."""
    origin = {"origin": f"{package} {version(package)}"}
    (folder(crate) / name).write_text(json.dumps(origin | content, separators=(",", ":")) + "\n")
