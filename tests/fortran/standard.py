#!/usr/bin/env python3
"""Compares the interfaces in the source of the modules with the MPI Forum's, which the package pympistandard prints.

Usage: standard.py PATH/mpi.F90
"""

import importlib
import re
import sys
from typing import Any, NamedTuple


class Argument(NamedTuple):
    name: str
    kind: str
    intent: str
    shape: str
    is_optional: bool
    is_asynchronous: bool


Interfaces = dict[str, list[Argument]]

SPELLINGS = {
    "integer(4)": "integer",
    "logical(4)": "logical",
    "real(8)": "doubleprecision",
    "character*(*)": "character(len=*)",
    "<type>": "type(*)",
}
KIND = r"character\*\(\*\)|<type>|double precision|\w+(?:\([^()]*\))?"


def split(text: str) -> list[str]:
    """Splits at the commas outside parentheses."""
    return [part.replace(" ", "") for part in re.findall(r"(?:[^,(]|\([^()]*\))+", text)]


def parse(names: str, statements: list[str]) -> list[Argument]:
    found = {}
    for statement in statements:
        match = re.fullmatch(rf"({KIND})(?:(.*)::)?(.*)", statement.strip())
        if not match or match[1] in ("use", "import"):
            continue
        kind = match[1].replace(" ", "").replace("kind=", "")
        attributes = split(match[2] or "")
        intent = next((it for it in attributes if it.startswith("intent")), "")
        for entity in split(match[3]):
            name, _, shape = entity.rstrip(")").partition("(")
            shape = ".." if "dimension(..)" in attributes else shape
            flags = "optional" in attributes, "asynchronous" in attributes
            found[name] = Argument(name, SPELLINGS.get(kind, kind), intent, shape, *flags)
    return [found[name] for name in split(names)]


def ours(source: str, module: str) -> Interfaces:
    text = source.lower().split(f"\nmodule {module}\n")[1].split("end module")[0].replace("&\n", "")
    units = re.findall(r"(?:subroutine|function) (\w+)\(([^)]*)\).*?\n(.*?)end (?:subroutine|function)", text, re.S)
    return {re.sub("_f08(ts)?$", "", name): parse(names, body.splitlines()) for name, names, body in units}


def theirs(binding: Any) -> list[Argument]:
    head, *statements = str(binding).lower().removeprefix("abstract interface\n").splitlines()
    return parse(head[head.rindex("(") + 1 : -1], statements)


def agrees(our: Argument, their: Argument) -> bool:
    # An array of assumed size takes whatever one of a given length takes.
    if our.shape == "*" and "," not in their.shape and their.shape:
        our = our._replace(shape=their.shape)
    # A string may have any length.
    if their.kind.startswith("character"):
        their = their._replace(kind="character(len=*)")
    # The list leaves out ASYNCHRONOUS in a few calls that keep their buffer.
    return our == their or our == their._replace(is_asynchronous=True)


def main() -> int:
    standard = importlib.import_module("pympistandard")
    standard.use_api_version(1)
    with open(sys.argv[1]) as file:
        source = file.read()
    modules = {"f90": ours(source, "mpi"), "f08": ours(source, "mpi_f08")}
    wrong, compared = [], 0

    def compare(module: str, name: str, binding: Any, twins: list[str]) -> None:
        nonlocal compared
        expected = theirs(binding)
        # The list says that this call only reads its buffer.
        if name == "mpi_precv_init":
            expected[0] = expected[0]._replace(intent="")
        for twin in twins:
            compared += 1
            actual = modules[module].pop(twin + name, None)
            if actual is None or len(actual) != len(expected):
                wrong.append(f"{module} {twin}{name}: {actual} for {expected}")
            else:
                wrong.extend(f"{module} {twin}{name}: {a} for {b}" for a, b in zip(actual, expected) if not agrees(a, b))

    for name, procedure in standard.PROCEDURES.items():
        # It is generic over types, and is in the module that the two share.
        if name == "mpi_sizeof":
            continue
        for module in modules:
            if getattr(procedure.express, module) is not None:
                compare(module, name, getattr(procedure.express, module), ["", "p"])
        large = procedure.express.embiggen.f08 if procedure.has_embiggenment() and procedure.express.f08 else None
        # With kinds of equal size, some large forms are the plain ones.
        sizes = [[it.kind == "integer" for it in theirs(form)] for form in (large, procedure.express.f08) if large]
        if large and (sizes[0] != sizes[1] or f"{name}_c" in modules["f08"]):
            compare("f08", f"{name}_c", large, ["", "p"])
    for name, callback in standard.CALLBACKS.items():
        if callback.express.f08 is not None:
            compare("f08", name, callback.express.f08, [""])
            if callback.has_embiggenment():
                compare("f08", f"{name}_c", callback.express.embiggen.f08, [""])

    for module, rest in modules.items():
        wrong += [f"{module} {name} is not standard" for name in rest if not re.search("^p?mpix_|_cptr$", name)]
    print("\n".join(wrong) or f"{compared} interfaces agree")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
