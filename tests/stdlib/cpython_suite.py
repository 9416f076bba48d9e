"""Runs the thread-pool tests of this interpreter's `test.test_concurrent_futures` on ewp.

    python tests/stdlib/cpython_suite.py [more of the `test` package, if that is elsewhere]

ewp's class takes the stdlib's place, here and in the scripts that the tests start. A test
fails unless it made an ewp executor, and the stdlib's own can no longer be made at all.
"""

import sys
import tempfile
import unittest
from concurrent import futures
from concurrent.futures import thread
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import ewp

# Goes ahead of the source of a child's script. ewp is imported only once the script asks for the
# executor, as the order of exit hooks is among the things tested. Children may run isolated.
PREAMBLE = """
import concurrent.futures, sys, test
test.__path__.extend({more_tests!r})
def substitute(name):
    if name != "ThreadPoolExecutor":
        return fallback(name) if fallback else object.__getattribute__(concurrent.futures, name)
    sys.path.insert(0, {home!r})
    import ewp
    class ThreadPoolExecutor(ewp.ThreadPoolExecutor):
        def __init__(self, *args, **kwargs):
            open({witness!r}, "w").close()
            super().__init__(*args, **kwargs)
    return ThreadPoolExecutor
fallback = vars(concurrent.futures).get("__getattr__")
vars(concurrent.futures).pop("ThreadPoolExecutor", None)
concurrent.futures.__getattr__ = substitute
"""

made = []


def substitute():
    initialize = ewp.ThreadPoolExecutor.__init__

    def counted(self, *args, **kwargs):
        made.append(None)
        initialize(self, *args, **kwargs)

    def refused(self, *args, **kwargs):
        raise AssertionError("the stdlib's executor was used")

    ewp.ThreadPoolExecutor.__init__ = counted
    thread.ThreadPoolExecutor.__init__ = refused
    futures.ThreadPoolExecutor = ewp.ThreadPoolExecutor


def substitute_in_children(script_helper):
    run_python = script_helper.assert_python_ok

    def run_on_ewp(option, source, **environment):
        assert option == "-c"
        with tempfile.TemporaryDirectory() as folder:
            witness = Path(folder, "witness")
            preamble = PREAMBLE.format(
                home=str(Path(ewp.__file__).parents[1]),
                witness=str(witness),
                more_tests=sys.argv[1:],
            )
            outcome = run_python(option, preamble + source, **environment)
            assert witness.exists(), "the script made no ewp executor"
        return outcome

    script_helper.assert_python_ok = run_on_ewp


class Result(unittest.TextTestResult):
    def startTest(self, test):
        made.clear()
        super().startTest(test)

    def addSuccess(self, test):
        if made:
            super().addSuccess(test)
        else:
            self.addFailure(test, (AssertionError, AssertionError("ewp did not run"), None))


def flatten(suite):
    for entry in suite:
        yield from flatten(entry) if isinstance(entry, unittest.TestSuite) else [entry]


def main():
    import test
    from test import support
    from test.support import script_helper

    test.__path__.extend(sys.argv[1:])
    substitute()
    substitute_in_children(script_helper)
    support.use_resources = None  # all of them, so that the slow tests run too
    loader = unittest.TestLoader()
    package = import_module("test.test_concurrent_futures")
    modules = [module.name for module in iter_modules(package.__path__, f"{package.__name__}.")]
    everything = list(flatten(loader.loadTestsFromNames(modules)))
    assert not loader.errors, loader.errors
    tests = [t for t in everything if getattr(t, "executor_type", None) is ewp.ThreadPoolExecutor]
    result = unittest.TextTestRunner(verbosity=2, resultclass=Result).run(unittest.TestSuite(tests))
    return 0 if tests and result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
