"""Checks the includes of the files named on standard input against docs/development.md's table."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def read_layers() -> dict[str, list[str]]:
    """Gives each folder of the table the folders that it may include."""
    layers: dict[str, list[str]] = {}
    table = Path("docs/development.md").read_text()
    for folder, only in re.findall(r"^\| `([\w/]+/)` \|.*\|(.*)\|$", table, re.MULTILINE):
        layers[folder] = [folder, *(re.findall(r"`(.+?)`", only) if only.strip() else layers)]
    return layers


def faults_in(path: str, layers: dict[str, list[str]]) -> Iterator[str]:
    # The deepest row that holds the file counts.
    folder = max((each for each in layers if path.startswith(each)), key=len, default=None)
    if folder is None:
        yield f"{path}: its folder is not in the table"
        return
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include (?:"|<(?=agent/|collectors/|proto/))(.+)[">]', line)
        if include and (".." in include[1] or not include[1].startswith(tuple(layers[folder]))):
            yield f"{path}:{number}: {folder} may not include {include[1]}"


def main() -> None:
    layers = read_layers()
    outside = re.compile(r"agent/main.cc|agent/library/include/|\w+/precompiled/")
    faults = [fault for path in sys.stdin.read().split()
              if path.endswith((".cc", ".h")) and not outside.match(path)
              for fault in faults_in(path, layers)]
    if faults:
        sys.exit("\n".join([*faults, "The layers are in docs/development.md."]))


main()
