"""Tables of image pairs: columns `fixed` and `moving`, with paths relative to the table."""

from pathlib import Path, PureWindowsPath

from gpureg.io.tables import read_table

_COLUMNS = {
    "fixed": ("fixed", "fixedimage", "fixedfile", "fixedpath"),
    "moving": ("moving", "movingimage", "movingfile", "movingpath"),
    "name": ("name", "id"),
    "fixed_mask": ("fixedmask",),
    "moving_mask": ("movingmask",),
}


def read_pairs(path: Path) -> list[dict[str, str]]:
    """Each row's cells that are not empty, with its paths resolved."""
    table = read_table(path, _COLUMNS, ("fixed", "moving"))
    return [
        {
            name: row[k] if name == "name" else _resolved(row[k], path.parent.resolve())
            for name, k in table.columns.items()
            if row[k]
        }
        for row in table.rows
    ]


def _resolved(cell: str, folder: Path) -> str:
    """A relative path may be written as on Windows. One with a drive is left for the error to name."""
    windows = PureWindowsPath(cell)
    if windows.drive and windows.root and "\\" in cell:
        return cell
    return str(folder / cell if "\\" not in cell or (folder / cell).exists() else folder / windows.as_posix())
