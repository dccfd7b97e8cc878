"""Fails if a program or plugin built against the recorded ABI could break with this library and these headers.

The record has one fact a line, and every line must still be true. So additions pass, and nothing else does. libabigail
reads the types. Its own comparison is not used: told to allow a field at the end of a struct, it allows other changes
to that struct too.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator
from xml.etree.ElementTree import Element, fromstring

ROOT = Path(__file__).resolve().parents[1]
HEADERS = ("tutti.h", "tuner_abi.h", "profiler_abi.h")
# Versions move on, and counts and initialisers grow with what they describe.
MAY_CHANGE = re.compile(
    r"NCCL_(MAJOR|MINOR|PATCH|SUFFIX|VERSION_CODE)|TUTTI_VERSION|ncclNum(Results|Types)|\w*_(INITIALIZER)?"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Declarations:
    """Those of a library that was compiled from the headers, with a pointer to_NAME for each function."""

    def __init__(self, sample: Path) -> None:
        self.root = fromstring(output_of("abidw", "--load-all-types", sample))
        self.types = {node.attrib["id"]: node for node in self.root.iter() if "id" in node.attrib}

    def name(self, node: Element) -> str:
        """NCCL renames a struct such as ncclConfig_v23100 when it grows."""
        return re.sub(r"_v\d{5}$", "", node.attrib["name"])

    def spell(self, user: Element | None) -> str:
        """The type of a field, parameter or typedef, without typedefs or qualifiers, which no binary sees."""
        assert user is not None
        node = self.types[user.attrib["type-id"]]
        if node.tag in ("typedef-decl", "qualified-type-def"):
            return self.spell(node)
        if node.tag == "pointer-type-def":
            return f"{self.spell(node)}*"
        if node.tag == "array-type-def":
            return self.spell(node) + "".join(f"[{each.get('length')}]" for each in node.iter("subrange"))
        if node.tag == "function-type":
            return self.signature(node)
        if node.tag == "type-decl":
            return " ".join(sorted(node.attrib["name"].split(), reverse=True))  # compilers order the words differently
        return self.name(node)

    def signature(self, node: Element) -> str:
        parameters = ("..." if each.get("is-variadic") else self.spell(each) for each in node.findall("parameter"))
        return f"{self.spell(node.find('return'))}({', '.join(parameters)})"

    def fields(self, node: Element, path: str, start: int = 0) -> Iterator[str]:
        for member in node.findall("data-member"):
            field, offset = member[0], start + int(member.get("layout-offset-in-bits", 0)) // 8
            name, kind = f"{path}.{field.get('name')}".rstrip("."), self.types[field.attrib["type-id"]]
            if kind.get("is-anonymous") and kind.tag != "enum-decl":
                yield from self.fields(kind, name, offset)
            else:
                yield f"field {name} at {offset}: {self.spell(field)}"

    def facts(self) -> Iterator[str]:
        for node in self.root.iter("var-decl"):
            if node.attrib["name"].startswith("to_"):
                yield f"function {node.attrib['name'][3:]}: {self.spell(node)[:-1]}"
        for node in self.root.iter("enumerator"):
            if not MAY_CHANGE.fullmatch(node.attrib["name"]):
                yield f"constant {node.get('name')} {node.get('value')}"
        for node in self.types.values():
            if node.find("data-member") is not None and node.get("name", "").startswith(("nccl", "tutti")):
                fields = list(self.fields(node, self.name(node)))
                yield from fields
                if ".size at 0:" not in fields[0]:  # one that begins with its own size may grow
                    yield f"size {self.name(node)} {int(node.attrib['size-in-bits']) // 8}"


def facts_of(library: Path, headers: Path) -> set[str]:
    symbols = [line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()]
    facts = {f"symbol {name}" for name in symbols}
    facts |= {f"soname {name}" for name in re.findall(r"SONAME.*\[(.*)\]", output_of("readelf", "-d", library))}
    with tempfile.TemporaryDirectory() as folder:
        source, sample = Path(folder, "headers.c"), Path(folder, "headers.so")
        includes = "".join(f"#include <{name}>\n" for name in HEADERS)
        source.write_text(includes)
        compiler = (os.environ.get("CC", "cc"), f"-I{headers}", source)
        macros = re.findall(r"(?m)^#define ((?:NCCL|TUTTI)_\w+) (.+)", output_of(*compiler, "-dM", "-E"))
        facts |= {f"constant {name} {value}" for name, value in macros if not MAY_CHANGE.fullmatch(name)}
        declared = set(re.findall(r"\w+", output_of(*compiler, "-E")))
        functions = [name for name in symbols if name in declared and not name.startswith("pnccl")]
        pointers = "".join(f"__typeof__({name}) *to_{name};\n" for name in functions)
        source.write_text(f"{includes}{pointers}int never_empty;\n")
        output_of(*compiler, "-g", "-fno-eliminate-unused-debug-types", "-shared", "-fPIC", "-o", sample)
        return facts | set(Declarations(sample).facts())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--headers", type=Path, default=ROOT / "include/tutti")
    parser.add_argument("--record", type=Path, default=ROOT / "tests/api/abi.txt")
    parser.add_argument("--update", action="store_true", help="add what is new to the record, if nothing is broken")
    options = parser.parse_args()
    facts, recorded = facts_of(options.library, options.headers), set(options.record.read_text().splitlines())
    for fact in sorted(recorded - facts):
        print(f"No longer true: {fact}", file=sys.stderr)
    if recorded - facts:
        print("This change can break existing programs.", file=sys.stderr)
        return 1
    if options.update:
        options.record.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    new = f"{len(facts - recorded)} new {'were added' if options.update else 'are not yet recorded'}"
    print(f"All {len(recorded)} facts of the recorded ABI hold, and {new}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
