"""Words the advice to install something as a command that works in this environment.

Our packages are on no index, where their names could be a stranger's. So an extra of a package
that is installed is spelled as the libraries that it stands for, and a package that is missing is
taken from where core came from, which installers record (PEP 610).
"""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

#: Each of our packages, and its folder in the repository.
FOLDERS = {
    "tablewatch": "core",
    "tablewatch-airflow": "airflow_integration",
    "tablewatch-cdc": "cdc",
    "tablewatch-delta": "plugins/delta",
    "tablewatch-hudi": "plugins/hudi_stub",
    "tablewatch-iceberg": "plugins/iceberg",
}
_REQUIREMENT = re.compile(r"([\w.-]*)(\[[^]]*\])?")


def install_advice(*requirements: str) -> str:
    """The advice for an error, such as for `tablewatch-delta[changes]` or `boto3`.

    It ends with the command, so put nothing after it.
    """
    arguments = list(dict.fromkeys(each for given in requirements for each in _spelled(given)))
    installer = [sys.executable, "-m", "pip", "install"]
    if not find_spec("pip"):  # An environment that uv made has none.
        uv = [sys.executable, "-m", "uv"] if find_spec("uv") else ["uv"]
        installer = [*uv, "pip", "install", "--python", sys.executable]
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    where = " from a clone of tablewatch" if any(each[:2] == "./" for each in arguments) else ""
    return f"Install {' and '.join(requirements)}{where} with: {join([*installer, *arguments])}"


def _spelled(requirement: str) -> list[str]:
    from importlib import metadata

    name, extras = _REQUIREMENT.findall(requirement)[0]
    if name not in FOLDERS:
        return [requirement]
    try:
        declared = [each.partition(";") for each in metadata.requires(name) or ()]
    except metadata.PackageNotFoundError:
        return [_source(name, extras)]
    wanted = set(re.findall(r"[\w-]+", extras))
    # With no extra named, it is one of the package's own dependencies that is missing.
    needed = [
        library.strip()
        for library, _, marker in declared
        if wanted.intersection(re.findall(r"[\w-]+", marker)) or not (wanted or "extra" in marker)
    ]
    return [each for library in needed for each in _spelled(library)]


def _source(name: str, extras: str) -> str:
    from importlib import metadata
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    core = metadata.distribution("tablewatch")
    origin = json.loads(core.read_text("direct_url.json") or "{}")
    url, folder = origin.get("url", ""), FOLDERS[name]
    if origin.get("subdirectory") == FOLDERS["tablewatch"]:
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        return f"{name}{extras} @ {url}#subdirectory={folder}"
    if url.startswith("file:"):
        # Core was a folder of a clone, or one of a folder of wheels.
        beside = Path(url2pathname(urlsplit(url).path)).parent
        wheels = beside.glob(f"{name.replace('-', '_')}-{core.version}-*.whl")
        for path in (beside / folder, *wheels):
            if path.exists():
                return f"{path}{extras}"
    return f"./{folder}{extras}"
