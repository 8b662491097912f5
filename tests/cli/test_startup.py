import subprocess
import sys

SCRIPT = """
import sys
before = set(sys.modules)
from fanfold.cli import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
print(*(set(sys.modules) - before), file=sys.stderr)
"""


def test_help_imports_nothing_slow():
    """That is what keeps it instant."""
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    loaded = set(run.stderr.split())
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"click", "fanfold"}
    assert not loaded & {"asyncio", "sqlite3", "ssl", "fanfold.store", "fanfold.models"}
