"""The bundled recipes, studies and champions, as paths by name."""

from pathlib import Path


def _list_files(pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob(pattern))}


RECIPES = _list_files("recipes/*.toml")
STUDIES = _list_files("studies/*.toml")
CHAMPIONS = _list_files("champions/*.npz")
