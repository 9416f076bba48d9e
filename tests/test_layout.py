"""Imports run one way through the package, and `import ewp` loads little."""

import ast
import graphlib
import importlib
import re
import sys
from pathlib import Path

import pytest

import ewp
from support import run_script

PACKAGE = Path(ewp.__file__).parent
ENGINE = Path(__file__).parent.parent / "src" / "ewp"  # a wheel has no .pyx files

# A part imports from its own layer and from those listed before it.
LAYERS = {
    "values": "_eager _errors _exit_hooks _leftovers _stats",
    "engine": "_core",
    "tools": "_checks _resources backoff locks",
    "policy": "controllers wrappers",
    "pool": "_asyncio _control _executor _group _pool _process _schedule _supervisor",
    "exports": "__init__",
    "add-ons": "_watchlist dashboard integrations testing",
}
LAYER_OF = {part: layer for layer, parts in LAYERS.items() for part in parts.split()}
RANK_OF = {part: list(LAYERS).index(layer) for part, layer in LAYER_OF.items()}
EXCEPTIONS = {("_core", "_asyncio")}  # `Future.__await__` loads it on first use

SOURCES = [*PACKAGE.rglob("*.py"), *ENGINE.rglob("*.pyx")]


def part_of(path):
    return "_core" if path.suffix == ".pyx" else Path(path.relative_to(PACKAGE).parts[0]).stem


PARTS = {part_of(path) for path in SOURCES} | set(LAYER_OF)


def imported_names(node, with_types):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    only_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_types and not with_types else ast.iter_child_nodes(node):
        yield from imported_names(child, with_types)


def imported_parts(path, with_types=False):
    """The other parts that a file imports, inside functions too."""
    source = path.read_text(encoding="utf-8")
    if path.suffix == ".pyx":
        statement = r"^ *((?:from ewp\S* import (?:\([^)]*\)|.*)|import ewp.*))"
        source = "\n".join(re.findall(statement, source, re.MULTILINE))
    names = [f"{name}.".split(".") for name in imported_names(ast.parse(source), with_types)]
    parts = {name[1] if name[1] in PARTS else "__init__" for name in names if name[0] == "ewp"}
    return parts - {part_of(path)}


def edges(with_types=False):
    found = {(part_of(path), part) for path in SOURCES for part in imported_parts(path, with_types)}
    return found - EXCEPTIONS


def test_every_part_has_a_layer():
    assert PARTS - set(LAYER_OF) == set(), "add it to LAYERS"


def test_imports_run_one_way():
    found = edges()
    assert {("_pool", "_core"), ("_pool", "_group"), ("_supervisor", "_process")} <= found
    assert [(user, used) for user, used in found if RANK_OF[used] > RANK_OF[user]] == []


def test_imports_form_no_cycle():
    sorter = graphlib.TopologicalSorter()
    for user, used in edges():
        sorter.add(user, used)
    assert "_pool" in list(sorter.static_order())  # raises CycleError


@pytest.mark.parametrize("layer", ["values", "engine", "tools", "policy", "add-ons"])
def test_the_pools_insides_are_unknown_even_as_types(layer):
    found = [(user, used) for user, used in edges(with_types=True) if LAYER_OF[user] == layer]
    assert [(user, used) for user, used in found if LAYER_OF[used] == "pool"] == []


def modules_loaded_by(statement):
    run = run_script(f"""
        import sys
        before = set(sys.modules)
        {statement}
        print(*set(sys.modules) - before)
    """)
    assert run.returncode == 0, run.stderr
    return set(run.stdout.split())


def third_party(modules):
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"ewp"}
    # Interpreter builds and Cython add private modules of their own.
    return {name for name in packages if not name.startswith(("_", "cython_"))}


def test_a_plain_pool_loads_no_add_on_policy_or_slow_module():
    loaded = modules_loaded_by("import ewp; ewp.Pool().submit(int).result()")
    layers = {LAYER_OF[name.split(".")[1]] for name in loaded if name.startswith("ewp.")}
    assert layers == {"values", "engine", "tools", "pool"}
    loaded -= modules_loaded_by("import concurrent.futures.thread")
    assert loaded & {"asyncio", "dataclasses", "inspect", "multiprocessing", "typing"} == set()
    assert third_party(loaded) == set()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="has no lazy imports")
@pytest.mark.parametrize("own_filter", ["None", "lambda importer, module, names: module != 'csv'"])
def test_lazy_imports_put_off_none_of_its_own(monkeypatch, own_filter):
    monkeypatch.setenv("PYTHON_LAZY_IMPORTS", "all")
    run = run_script(f"""
        import sys, types
        sys.set_lazy_imports_filter({own_filter})
        import ewp
        assert ewp.retry()(abs)(-1) == 1 and "Pool" in ewp.__all__
        modules = [module for name, module in sys.modules.items() if name.startswith("ewp.")]
        assert "ewp._process" in sys.modules
        assert types.LazyImportType not in {{type(v) for m in modules for v in vars(m).values()}}
        import csv, wave
        print("csv" in sys.modules, "wave" in sys.modules)
    """)
    assert run.stdout.split() == [str(own_filter != "None"), "False"], run.stderr


def test_no_exported_name_needs_an_extra():
    loaded = modules_loaded_by("from ewp import *; import ewp.integrations")
    assert "ewp.wrappers" in loaded
    assert "multiprocessing" not in loaded
    assert third_party(loaded) == set()


@pytest.mark.parametrize(
    ("extra", "library"),
    [
        ("filelock", "filelock"),
        ("killable", "pebble"),
        ("prometheus", "prometheus_client"),
        ("redis", "redis"),
    ],
)
def test_a_missing_library_names_its_extra(extra, library):
    run = run_script(
        f"import sys; sys.modules[{library!r}] = None; import ewp.integrations.{extra}"
    )
    assert f"the `{extra}` extra" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("home", ["controllers", "locks", "wrappers"])
def test_the_names_that_type_checkers_see_are_there(home):
    module = importlib.import_module(f"ewp.{home}")
    assert sorted(ewp._ON_DEMAND[home].split()) == sorted(module.__all__)
    assert all(getattr(ewp, name) is getattr(module, name) for name in module.__all__)


def test_names_are_listed_before_they_are_loaded():
    run = run_script("import ewp; print(*ewp.__all__); print(*dir(ewp))")
    exported, listed = [set(line.split()) for line in run.stdout.splitlines()]
    assert {"Pool", "current_job", "Stats", "backoff", "retry"} <= exported <= listed
    assert {name for name in listed - exported if name[0] != "_"} == {"TYPE_CHECKING"}
    assert not hasattr(ewp, "missing")
