"""Prints how many modules are packed alike with and without the payload cache, and how many it compared.

A program of its own, since it imports and patches Ansible.
"""

import datetime
import io
import sys
import zipfile
from pathlib import Path

from ansible.executor import module_common
from ansible.plugins.loader import init_plugin_loader, module_utils_loader

from troupe_engine.speedups import payloads

ANSIBLE = Path(module_common.__file__).parents[1]
EMBEDDING = b"""
from ansible.module_utils.embed import EmbedManager
file = EmbedManager.embed("ansible.module_utils.distro", "_distro.py")
"""


def packed(name, source):
    extensions = module_common._builder.ExtensionManager()
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        module_common.recursive_finder(name, name, source, zipped, datetime.datetime(2026, 1, 1), extensions)
    zipped = zipfile.ZipFile(archive)
    return {(one.filename, one.date_time, one.compress_size, zipped.read(one)) for one in zipped.filelist}


def main(folder, project):
    write(folder / "ansible_collections/team/tools/plugins/module_utils/web.py", "import ansible.module_utils.urls")
    init_plugin_loader([str(folder)])
    base = payloads.find_base()
    paths = [*sorted(ANSIBLE.glob("modules/*.py"))[::4], ANSIBLE / "modules/setup.py"]
    modules = {f"ansible.modules.{path.stem}": path.read_bytes() for path in paths}
    modules["ansible_collections.team.tools.plugins.modules.get"] = b"from ..module_utils import web"
    modules["ansible.modules.modern"] = b'METADATA = "{schema_version: 1, serialization_profile: modern}"'
    if (ANSIBLE / "module_utils/embed.py").exists():
        modules["ansible.modules.embedding"] = EMBEDDING
    if project != "plain":
        # Modules reach Ansible's own errors.py only through other files.
        write(folder / f"module_utils/{project}", "import ansible.module_utils.urls")
        module_utils_loader.add_directory(str(folder / "module_utils"))
        modules["ansible.modules.own"] = f"import ansible.module_utils.{Path(project).stem}".encode()
    plain = {name: packed(name, source) for name, source in modules.items()}
    payloads.cache_base(base)
    list(payloads.precompute_imports())
    payloads.install()
    print(sum(packed(name, source) == plain[name] for name, source in modules.items()), len(modules))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


main(Path(sys.argv[1]), sys.argv[2])
