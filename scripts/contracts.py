"""A contract for import-linter: a package is used only through what its `__init__` exports.

That is the names that it imports, and the modules that it lists in `SUBMODULES`.
"""

from importlib import import_module

from importlinter import Contract, ContractCheck, output


class Exports(Contract):
    def check(self, graph, verbose):
        breaches = [
            f"{importer} -> {imported}"
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if is_private(imported, importer)
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)


def is_private(imported, importer):
    package, inner = imported.split(".")[:2], imported.split(".")[2:]
    if not inner or importer.split(".")[:2] == package:
        return False
    return inner[0] not in getattr(import_module(".".join(package)), "SUBMODULES", ())
