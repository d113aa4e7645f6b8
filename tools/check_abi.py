"""Checks what the bridge declares of ONNX Runtime and of the CUDA driver against their real headers.

    python tools/check_abi.py HEADERS [--cuda HEADERS]

HEADERS is a folder with onnxruntime_c_api.h somewhere under it, such as a conda environment with onnxruntime-cpp.
cuda.h comes from the nvidia-cuda-runtime wheel unless --cuda names a folder.

Each declaration becomes a static assertion, in a C file that includes only the real header. The type names in a
signature therefore mean the real types, and the compiler compares them.
"""

import argparse
import ctypes
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import onnx_ir as ir

from hexopt.ep import custom_op, device_options, ort_api, ort_values, session

NATIVE = Path(__file__).parent.parent / "hexopt" / "ep" / "native"
FUNCTION_TABLES = {"ORT_API_FUNCTIONS": "OrtApi", "ORT_EP_API_FUNCTIONS": "OrtEpApi"}


def require(condition: str, subject: str) -> str:
    return f'_Static_assert({condition}, "{subject}");'


def same_type(left: str, right: str) -> str:
    return f"__builtin_types_compatible_p(__typeof__({left}), __typeof__({right}))"


def member(c_type: str, name: str) -> str:
    return f"(({c_type}*)0)->{name}"


def logical_lines(header: str) -> str:
    return re.sub(r"//.*", "", header).replace("\\\n", " ")


def table_rows(header: str, macro: str) -> list[str]:
    """The arguments of each F(...) in a macro."""
    (definition,) = re.findall(rf"#define {macro}\(F\)(.*)", header)
    return [row.strip().removesuffix(")") for row in re.split(r"\bF\(", definition)[1:]]


def type_checks(header: str) -> Iterator[str]:
    # C allows a typedef to be repeated only with the same type.
    yield from re.findall(r"^typedef [^{;]*;", header, re.MULTILINE)
    for members, enum in re.findall(r"typedef enum \{([^}]*)\} (\w+);", header):
        yield require(f"sizeof({enum}) == sizeof(int)", f"size of {enum}")
        for name, value in re.findall(r"(\w+) = (-?\d+)", members):
            yield require(f"{name} == {value}", f"value of {name}")


def struct_checks(header: str, may_be_longer: str = "0") -> Iterator[str]:
    pattern = r"^(struct|union) (__attribute__\S+ )?(\w+) \{([^}]*)\};"
    for kind, attributes, struct, body in re.findall(pattern, header, re.MULTILINE):
        ours, theirs = f"{kind} Declared{struct}", f"{kind} {struct}"
        yield f"{kind} {attributes}Declared{struct} {{{body}}};"
        yield require(f"{may_be_longer} || sizeof({ours}) == sizeof({theirs})", f"size of {struct}")
        for field in body.split(";")[:-1]:
            name = "".join(re.findall(r"\(\*(\w+)\)|(\w+)(?:\[\d+\])?$", field)[0])
            offsets = f"offsetof({ours}, {name}) == offsetof({theirs}, {name})"
            yield require(offsets, f"offset of {struct}.{name}")
            if field.split()[0] != "Unused":
                yield require(same_type(member(ours, name), member(theirs, name)), f"type of {struct}.{name}")


def slot_checks(header: str, macro: str, struct: str) -> Iterator[str]:
    for row in table_rows(header, macro):
        slot, result, name, parameters = (part.strip() for part in row.split(",", 3))
        yield require(f"offsetof(struct {struct}, {name}) == {slot} * sizeof(void*)", f"slot of {name}")
        yield require(same_type(member(f"struct {struct}", name), f"{result} (*){parameters}"), f"signature of {name}")


def layout_checks(struct: str, mirror: type[ctypes.Structure]) -> Iterator[str]:
    """Holds a ctypes structure to the C type of which it is a mirror."""
    yield require(f"sizeof({struct}) == {ctypes.sizeof(mirror)}", f"size of {mirror.__name__}")
    for name, *_ in mirror._fields_:
        field = getattr(mirror, name)
        layout = f"offsetof({struct}, {name}) == {field.offset} && sizeof((({struct}*)0)->{name}) == {field.size}"
        yield require(layout, f"layout of {mirror.__name__}.{name}")


def python_checks() -> Iterator[str]:
    """What the Python side knows of ONNX Runtime without asking the C side."""
    values = {f"ORT_OP_ATTR_{kind.name}": int(kind) for kind in ort_values.AttributeType}
    common_types = [dtype for dtype in ir.DataType if dtype <= ort_values.LAST_COMMON_TYPE]
    values |= {f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{dtype.name}": int(dtype) for dtype in common_types}
    values["OrtMemTypeDefault"] = custom_op.MEMORY_TYPE_DEFAULT
    yield from (require(f"{name} == {value}", f"value of {name}") for name, value in values.items())
    yield from layout_checks("OrtNodeFusionOptions", session.FusionOptions)


def ort_checks(declarations: str) -> Iterator[str]:
    header = logical_lines(declarations)
    yield require(f"ORT_API_VERSION >= {ort_api.ABI_VERSION}", "version of the headers")
    yield from type_checks(header)
    # Later versions append fields, which ONNX Runtime does not read from a struct of our version.
    yield from struct_checks(header, may_be_longer=f"ORT_API_VERSION > {ort_api.ABI_VERSION}")
    for macro, struct in FUNCTION_TABLES.items():
        yield from slot_checks(header, macro, struct)


def cuda_checks(declarations: str) -> Iterator[str]:
    header = logical_lines(declarations)
    yield from type_checks(header)
    yield from struct_checks(header)
    for name, value in re.findall(r"^#define (CU_\w+) (.*)", header, re.MULTILINE):
        yield require(f"(size_t){name} == (size_t){value}", f"value of {name}")
    for row in (*table_rows(header, "CUDA_FUNCTIONS"), *table_rows(header, "CUDA_LATER_FUNCTIONS")):
        name, parameters = (part.strip() for part in row.split(",", 1))
        # cuda.h redirects a name to its newest version with a macro, and the symbol of the old one still exists.
        yield f'#ifdef {name}\n#error "version of {name}"\n#endif'
        yield require(same_type(f"&{name}", f"CUresult (*){parameters}"), f"signature of {name}")


def mismatches(header: Path, checks: list[str]) -> list[str]:
    """The compiler's errors, if any check fails against the header."""
    source = "\n".join(["#include <stddef.h>", f'#include "{header.resolve()}"', *checks, ""])
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=gnu11", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return []
    return re.findall(r"error: (.*)", result.stderr) or [result.stderr]


def wheel_folders() -> list[Path]:
    spec = find_spec("nvidia")
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def find_header(name: str, folders: list[Path], cure: str) -> Path:
    found = sorted(path for folder in folders for path in folder.rglob(name))
    if not found:
        sys.exit(f"no {name} under {', '.join(map(str, folders)) or 'any installed package'}: {cure}")
    return found[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("headers", type=Path)
    parser.add_argument("--cuda", type=Path, metavar="HEADERS")
    arguments = parser.parse_args()
    cuda_folders = [arguments.cuda] if arguments.cuda else wheel_folders()
    suites = {
        find_header("onnxruntime_c_api.h", [arguments.headers], "install conda-forge's onnxruntime-cpp there"): [
            *ort_checks((NATIVE / "ort_abi.h").read_text()),
            *python_checks(),
        ],
        find_header("cuda.h", cuda_folders, "pip install nvidia-cuda-runtime, or pass --cuda"): [
            *cuda_checks((NATIVE / "cuda_abi.h").read_text()),
            require(f"(size_t)CU_STREAM_LEGACY == {device_options.LEGACY_STREAM}", "value of LEGACY_STREAM"),
        ],
    }
    failed = False
    for header, checks in suites.items():
        errors = mismatches(header, checks)
        print(f"{header.name}: {len(checks)} checks, {len(errors)} failed", *errors, sep="\n  ")
        failed |= bool(errors)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
