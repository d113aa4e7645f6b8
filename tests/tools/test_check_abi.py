"""The ABI check catches what it is for. ONNX Runtime's real headers are not here; CI runs the tool on them."""

import pytest

from hexopt.ep import bridge, hooks, native_variant, replay, sequence
from tools import check_abi

REAL = """
#define ORT_API_VERSION 24
typedef enum { RED, GREEN } Colour;
struct Callbacks { int version; void (*Paint)(Colour); void (*Other)(long); };
struct OrtApi { void (*First)(void); int (*Second)(const char*, long); };
struct OrtEpApi { void (*Only)(struct Callbacks*); };
"""

DECLARED = """
typedef void (*Unused)(void);
typedef struct Callbacks Callbacks;
typedef enum { GREEN = 1 } Colour;
struct Callbacks {
  int version;
  void (*Paint)(Colour);
  Unused Other;
};
#define ORT_API_FUNCTIONS(F) \\
  F(1, int, Second, \\
    (const char*, long))
#define ORT_EP_API_FUNCTIONS(F) F(0, void, Only, (Callbacks*))
"""


def assert_caught(errors, subject):
    assert any(subject in error for error in errors) if subject else not errors, errors


@pytest.mark.parametrize(
    ("right", "wrong", "subject"),
    [
        ("", "", None),
        ("GREEN = 1", "GREEN = 2", "value of GREEN"),
        ("F(1, int", "F(0, int", "slot of Second"),
        ("char*, long", "char*, int", "signature of Second"),
        ("(*Paint)(Colour)", "(*Paint)(Colour*)", "type of Callbacks.Paint"),
        ("  int version;\n", "", "offset of Callbacks.Paint"),
        ("  Unused Other;\n", "", "size of Callbacks"),
    ],
)
def test_a_mistake_about_onnxruntime(tmp_path, right, wrong, subject):
    (tmp_path / "real.h").write_text(REAL)
    checks = list(check_abi.ort_checks(DECLARED.replace(right, wrong)))
    assert_caught(check_abi.mismatches(tmp_path / "real.h", checks), subject)


@pytest.mark.parametrize(
    ("right", "wrong", "subject"),
    [
        ("", "", None),
        ("OPTIN = 97", "OPTIN = 8", "value of CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        ("(CUdeviceptr*, size_t)", "(CUdeviceptr*, unsigned)", "signature of cuMemAlloc_v2"),
        ("cuMemAlloc_v2", "cuMemAlloc", "version of cuMemAlloc"),
        ("unsigned long long CUdeviceptr", "unsigned CUdeviceptr", "CUdeviceptr"),
    ],
)
def test_a_mistake_about_the_driver(right, wrong, subject):
    header = check_abi.find_header("cuda.h", check_abi.wheel_folders(), "install hexopt[cuda]")
    declarations = (check_abi.NATIVE / "cuda_abi.h").read_text().replace(right, wrong)
    assert_caught(check_abi.mismatches(header, list(check_abi.cuda_checks(declarations))), subject)


@pytest.mark.parametrize(
    ("header", "struct", "mirror"),
    [
        ("device.h", "DeviceProperties", bridge.DeviceProperties),
        ("ort.h", "OrtFunctionEntry", bridge.OrtFunctionEntry),
        ("hooks.h", "Hooks", hooks.Hooks),
        ("hooks.h", "Program", replay.NativeProgram),
        ("sequence.h", "Domain", sequence.NativeDomain),
        ("sequence.h", "Sequence", sequence.NativeSequence),
        ("sequence.h", "Slot", sequence.NativeSlot),
        ("plan.h", "Argument", native_variant.NativeArgument),
        ("plan.h", "Launch", native_variant.NativeLaunch),
        ("plan.h", "Plan", native_variant.NativePlan),
        ("plan.h", "Shape", native_variant.NativeShape),
    ],
)
def test_python_s_structs_mirror_the_bridge_s(header, struct, mirror):
    assert check_abi.mismatches(check_abi.NATIVE / header, list(check_abi.layout_checks(struct, mirror))) == []
