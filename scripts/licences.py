"""Prints THIRD-PARTY-LICENSES.txt: the licences of all that is linked into what we ship."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAME = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense|readme\.ijg)", re.IGNORECASE)
HEADING = """\
tilecache's library and command contain the software below, and Rust's standard library (MIT OR
Apache-2.0). This software is based in part on the work of the Independent JPEG Group.
OpenSlide is not included: it is loaded at run time, if it is installed."""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def main() -> None:
    shipped = ["-p", "tilecache-ffi", "-p", "tilecache-daemon", "-e", "normal,no-proc-macro"]
    tree = cargo("tree", *shipped, "--prefix=none", "--target=x86_64-unknown-linux-gnu")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, set[str]] = defaultdict(set)
    for package in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        if not package["source"] or (package["name"], f"v{package['version']}") not in linked:
            continue
        label = f"{package['name']} {package['version']} ({package['license']})"
        folder = Path(package["manifest_path"]).parent
        files = [*folder.glob("*"), *folder.glob("*/*"), *folder.glob("vendor/*/*")]
        files = [file for file in sorted(files) if NAME.match(file.name) and file.is_file()]
        # Where there is a choice, Apache's long text is left out for the other.
        if " OR " in package["license"].replace("/", " OR "):
            files = [file for file in files if "apache" not in file.name.lower()] or files
        texts = [file.read_text(errors="replace").strip() for file in files]
        # Zstandard offers BSD or the GPL, and is used under BSD.
        texts = [text for text in texts if not text.startswith("GNU GENERAL PUBLIC")]
        for text in texts or ["The package names its licence, and comes without the text."]:
            users[text].add(label)
    print(HEADING)
    for labels, text in sorted((sorted(labels), text) for text, labels in users.items()):
        print("", "=" * 80, *labels, "=" * 80, text, sep="\n")


if __name__ == "__main__":
    main()
