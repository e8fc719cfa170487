"""A study file, checked. Every mistake is named by its key."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from gpureg.alignment.limits import Limits
from gpureg.errors import GpuregError, InputError, T, choose
from gpureg.geometry.models import MODELS
from gpureg.geometry.transform import Transform
from gpureg.io.reading import reading
from gpureg.recipe import Recipe
from gpureg.settings import require_integer, require_number
from gpureg.study.distortion import Distortion

_PARTS = ("metric", "optimizer", "surrogate", "sampling")
_MOST_RUNS = 10**7


@dataclass(frozen=True, kw_only=True)
class Pair:
    """Two image files, and the pixel matrix that aligns them; by default they are aligned."""

    fixed: Path
    moving: Path
    name: str = ""
    truth: list[list[float]] | None = None

    def __post_init__(self) -> None:
        if self.truth is not None:
            Transform(self.truth)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One method with all its settings, as text. `point` is its place in the grid."""

    name: str = ""
    metric: str = "auto"
    optimizer: str = "session-hs"
    surrogate: str = "none"
    sampling: str = "auto"
    evaluations: int = 5000
    point: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        require_integer("evaluations", self.evaluations, 1, 10**9)

    @property
    def label(self) -> str:
        """What tables call it."""
        return ", ".join(
            filter(None, [self.name, *(f"{key.rpartition('.')[2]} {value}" for key, value in self.point)])
        )

    @property
    def recipe(self) -> Recipe:
        """The objects that the text describes."""
        return Recipe.of(*(getattr(self, part) for part in _PARTS))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every pair, under every distortion, by every setting, `runs` times. See docs/studies.md."""

    title: str = "Study"
    task: str = "register"
    transform: str = "rigid"
    runs: int = 20
    seed: int = 0
    success: float = 1.0
    search: Limits = field(default_factory=Limits)
    pairs: tuple[Pair, ...] = ()
    distortions: tuple[Distortion, ...] = ()
    methods: tuple[Setting, ...] = ()

    def __post_init__(self) -> None:
        choose("task", self.task, {"register": None, "approximate": None})
        choose("transform", self.transform, MODELS)
        require_integer("runs", self.runs, 1, 100_000)
        require_integer("seed", self.seed, 0)
        require_number("success", self.success, 0)


def read_plan(path: Path) -> Plan:
    """Read a TOML file. Its images' paths are relative to it."""
    with reading(path):
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    with _at(str(path)):
        return make_plan(table, path.parent)


def make_plan(table: Mapping[str, Any], folder: Path) -> Plan:
    """From the content of a study file."""
    top = dict(table)
    grid = dict(_flattened(_table("grid", top.pop("grid", {}))))
    shared = {key: top.pop(key) for key in (*_PARTS, "evaluations") if key in top}
    pairs = tuple(_pair(key, entry, folder) for key, entry in _entries(top, "pairs", []))
    distortions = tuple(
        _build(Distortion, key, {"name": key} | entry) for key, entry in _entries(top, "distortions", [{}])
    )
    methods = _entries(top, "methods", [{}])
    search = _build(Limits, "search", top.pop("search", {}))
    plan = _build(Plan, "", top)
    total = prod(map(len, (distortions, methods, *grid.values()))) * max(len(pairs), 1) * plan.runs
    if total > _MOST_RUNS:
        raise InputError(f"the study has {total:,} runs; at most {_MOST_RUNS:,} are taken")
    settings = tuple(
        s for key, entry in methods for s in _settings(key, shared | entry, grid, plan.task, len(methods) > 1)
    )
    for key, names in (
        ("distortions", [d.name for d in distortions]),
        ("methods", [s.label for s in settings]),
    ):
        if len(set(names)) < len(names):
            raise InputError(f"{key}: two are called {max(names, key=names.count)!r}; give each its own name")
    return replace(plan, search=search, pairs=pairs, distortions=distortions, methods=settings)


def _settings(
    key: str, entry: dict[str, Any], grid: dict[str, list[Any]], task: str, several: bool
) -> Iterator[Setting]:
    base = _build(Setting, key, entry)
    if not base.name and (several or not grid):
        base = replace(
            base, name=" ".join(str(entry[part]) for part in _PARTS if part in entry) or base.optimizer
        )
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        setting = replace(base, point=tuple((name, str(value)) for name, value in point.items()))
        with _at(", ".join([key, *(f"grid.{name} = {value}" for name, value in point.items())])):
            for name in sorted(point, key=len):  # a method's name comes before its settings
                part, dot, option = name.partition(".")
                text = f"{getattr(setting, part)}"
                value = (
                    f"{text}{',' if ':' in text else ':'}{option}={_text(point[name])}"
                    if dot
                    else point[name]
                )
                setting = replace(setting, **dict[str, Any]({part: value}))
            if setting.recipe.surrogate is None and task == "approximate":
                raise InputError("the task approximate needs a surrogate")
        yield setting


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flattened(grid: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, values in grid.items():
        name = prefix + key
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{name}.")
        elif name != "evaluations" and name.partition(".")[0] not in _PARTS:
            raise InputError(
                f"grid.{name}: the grid takes {', '.join(_PARTS)}, their settings, and evaluations"
            )
        elif not isinstance(values, list) or not values:
            raise InputError(f"grid.{name}: must be a list of values")
        else:
            yield name, values


def _pair(key: str, entry: dict[str, Any], folder: Path) -> Pair:
    if missing := [name for name in ("fixed", "moving") if not isinstance(entry.get(name), str | Path)]:
        raise InputError(f"{key}.{missing[0]}: must be the path of an image")
    return _build(Pair, key, entry | {name: folder / entry[name] for name in ("fixed", "moving")})


def _entries(
    top: dict[str, Any], key: str, default: list[dict[str, Any]]
) -> list[tuple[str, dict[str, Any]]]:
    entries = top.pop(key, None) or default
    if not isinstance(entries, list):
        raise InputError(f"{key}: must be a list of tables, each headed [[{key}]]")
    return [(f"{key}[{index}]", _table(f"{key}[{index}]", entry)) for index, entry in enumerate(entries)]


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key}: must be a table")
    return dict(value)


def _build(kind: type[T], key: str, entry: Any) -> T:
    known = [part.name for part in fields(kind) if part.name != "point"]  # type: ignore[arg-type]
    for name, value in _table(key, entry).items():
        if name not in known:
            raise InputError(f"{key}{'.' * bool(key)}{name}: unknown key; choose from {', '.join(known)}")
        if name in ("name", "title", *_PARTS) and not isinstance(value, str):
            raise InputError(f"{key}{'.' * bool(key)}{name}: must be text")
    with _at(key):
        return kind(**entry)


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except GpuregError as error:
        raise InputError(f"{key}: {error}" if key else str(error)) from error
