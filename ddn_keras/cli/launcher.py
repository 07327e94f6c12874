"""Starts the `ddn` command. It is installed as a module of its own, outside the package.

Importing anything from the package loads Keras, which takes seconds. So this loads the command's declaration
straight from its file: `--help`, and a mistyped option, then get their answer at once.
"""

from importlib import util
from pathlib import Path


def main() -> None:
    package = util.find_spec("ddn_keras")
    assert package and package.origin
    spec = util.spec_from_file_location("ddn_command", Path(package.origin).parent / "cli" / "__init__.py")
    assert spec and spec.loader
    command = util.module_from_spec(spec)
    spec.loader.exec_module(command)
    command.main()
