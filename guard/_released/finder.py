"""The import finder that serves the table of moves."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from guard._released.moves import MOVES

_RELEASED_MODULES = {row.partition(":")[0] for row in MOVES}


def _serve_moved_names(module: ModuleType) -> None:
    """Look a moved name up only when it is asked for, so that today's callers never load its new home."""
    old = module.__name__

    def moved(name: str) -> object:
        if target := MOVES.get(f"{old}:{name}"):
            new, _, new_name = target.partition(":")
            return getattr(import_module(new), new_name)
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = moved


class _RemainingModule(SourceFileLoader):
    """Loads a module that is still there, but has lost some of its names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _serve_moved_names(module)


class _MovedModule:
    """Loads a module that is gone, from those that hold its names."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        _serve_moved_names(module)
        if old in MOVES and not hasattr(module, "__path__"):
            names = vars(import_module(MOVES[old]))
            vars(module).update({name: thing for name, thing in names.items() if not name.startswith("__")})
        for row in MOVES:
            if row.startswith(f"{old}:"):
                name = row.partition(":")[2]
                setattr(module, name, vars(module)["__getattr__"](name))

    def get_code(self, old: str) -> CodeType:
        """What `python -m OLD` runs: installed hooks and units call modules by their released names."""
        return compile(f"import runpy; runpy.run_module({MOVES[old]!r}, run_name='__main__')", old, "exec")


class ReleasedFinder:
    """Answers for the modules in the table, and leaves every other import to Python."""

    @staticmethod
    def find_spec(name: str, path: "list[str] | None" = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _RELEASED_MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:  # an upgrade can leave an empty folder, which has no origin
            spec.loader = _RemainingModule(name, spec.origin)
            return spec
        is_package = any(module.startswith(f"{name}.") for module in _RELEASED_MODULES)
        return ModuleSpec(name, _MovedModule(), is_package=is_package)  # type: ignore[arg-type]


def install() -> None:
    sys.meta_path.insert(0, ReleasedFinder)  # type: ignore[arg-type]
