"""Tables of image pairs: columns `fixed` and `moving`, with paths relative to the table."""

from pathlib import Path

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
            name: row[k] if name == "name" else str(path.parent.resolve() / row[k])
            for name, k in table.columns.items()
            if row[k]
        }
        for row in table.rows
    ]
