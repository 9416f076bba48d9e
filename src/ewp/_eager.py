"""Exempts ewp's own import statements from `-X lazy_imports=all`.

They register the hooks for exit and fork. Put off, they could also run where no import is safe:
in a signal handler, in a forked child, or as the interpreter ends.
"""

import sys

if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
    _programs_filter = sys.get_lazy_imports_filter()

    def _may_be_lazy(importer: str | None, module: str, names: tuple[str, ...] | None) -> bool:
        if str(importer).partition(".")[0] == "ewp":
            return False
        return _programs_filter is None or _programs_filter(importer, module, names)

    sys.set_lazy_imports_filter(_may_be_lazy)
