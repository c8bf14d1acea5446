"""`vyrec --help` is quick because of what it leaves unimported."""

import subprocess
import sys

from vyrec.cli import COMMANDS

HELP = """
import sys
before = set(sys.modules)
from vyrec.cli import main
main(["--help"], standalone_mode=False)
added = (name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names)
added = (name for name in added if name != "_missing_stdlib_info")  # Of Python 3.15, which does not list it.
print(*{name if name.startswith("vyrec") else name.split(".")[0] for name in added}, file=sys.stderr)
"""


def test_help_lists_every_command_and_imports_none():
    result = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True, check=True)
    assert set(result.stderr.split()) == {"click", "vyrec", "vyrec.errors", "vyrec.cli", "vyrec.cli.failures"}
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
