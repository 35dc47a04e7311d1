"""Runs a module of the engine on a Python that does not have Troupe installed.

Usage: `python bootstrap.py CORE MODULE ARGUMENT...`, where CORE is the folder of the package `troupe_core`. It calls
the module's `main` with the arguments.

Troupe's two packages are loaded by their paths. Nothing is added to `sys.path` or PYTHONPATH, so they shadow no package
of that Python, and no program that a playbook starts can see them. This file must parse on every Python from 2.7 on, so
that it can say that a Python is too old.
"""

import sys

# Python has put this file's folder first on the path, where the engine's modules would shadow others.
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

if sys.version_info[:2] < (3, 11):  # noqa: UP036
    found = "found Python " + sys.version.split()[0] + " at " + sys.executable
    sys.stdout.write(found + ", but Troupe needs Python 3.11 or later\n")
    sys.exit(3)  # This is `greeting.UNUSABLE`, which cannot be imported here.

import importlib.util
import os

for name, folder in (("troupe_core", sys.argv[1]), ("troupe_engine", os.path.dirname(os.path.abspath(__file__)))):
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])

importlib.import_module(sys.argv[2]).main(*sys.argv[3:])
