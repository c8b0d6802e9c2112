"""Guarded loads: how each is made safe, and which are left alone."""

import re
import struct

import numpy as np
import pytest
from spirv_cases import SHADERS, assembled, compiled, disassembled, kernel, needs_tools, optimized
from spirv_interpreter import Shader, Violation

pytestmark = needs_tools

GUARDED = "y[i] = i < m ? x[i] : 0.0;"
PAGE = 0x7_0000_0000


def floats(count):
    return [[np.float32(at + 1) for at in range(count)]]


def flattened(binary, buffers=None, pushes=((0, 0), (3, 0), (3, 2)), memory=None, **options):
    """No branch is left, and the output computes the same without reading out of bounds."""
    output = optimized(binary, **options)
    assert output.count("OpBranchConditional") == 0, output.report["declined"]
    buffers = {0: floats(3), 1: floats(8), **(buffers or {})}
    page = {options["zero_page"]: bytes(1 << 16)} if "zero_page" in options else {}
    for push in pushes:
        before = Shader(binary, buffers, push, memory=memory).run(1)
        assert (
            Shader(output.binary, buffers, push, memory={**(memory or {}), **page}).run(1) == before
        )
    return output


def test_the_interpreter_catches_a_load_that_is_only_hoisted():
    with pytest.raises(Violation, match="index 3 of 3"):
        Shader(
            kernel("float v = x[i]; y[i] = i < m ? v : 0.0;"), {0: floats(3), 1: floats(8)}, (3, 0)
        ).run(1)


def test_a_bound_buffer_is_read_at_element_0():
    output = flattened(kernel(GUARDED))
    assert re.search(
        r"(%\d+) = OpSelect %uint %\d+ %\d+ %uint_0\n.*OpAccessChain .* \1\n", output.text
    )
    assert output.report["matches"]["if-conversion"] == 1


def test_without_the_assumption_the_report_counts_what_waits():
    output = optimized(kernel(GUARDED + "y[i + 8] = i < n ? x[i + 1] : 1.0;"), assume=())
    assert output.report["declined"] == {"needs-nonempty-buffers": 2}
    assert output.count("OpBranchConditional") == 2


def test_loads_in_both_arms_give_one_select_of_values():
    output = flattened(kernel("y[i] = i < m ? x[i] : x[i % 3];"))
    assert output.text.count("OpSelect %float") == 1


def test_an_inner_if_opens_the_way_for_the_outer():
    body = "float v = 5.0; if (i < m) { v = x[i]; if (i < n) v += x[i + 1]; } y[i] = v;"
    assert flattened(kernel(body)).report["matches"]["if-conversion"] == 2


def test_an_index_that_was_loaded():
    indices = "layout(binding = 2) readonly buffer J { uint j[]; };"
    flattened(kernel("y[i] = i < m ? x[j[i]] : 0.0;", indices), {2: [[2, 0, 1]]})


def test_a_constant_index_is_selected_too():
    flattened(kernel("y[i] = m > 3 ? x[7] : 0.0;"))


@pytest.mark.parametrize("read", ["x[0]", "float(n)", "scale"])
def test_a_load_that_is_safe_keeps_its_address(read):
    uniform = "layout(binding = 2) uniform U { float scale; };"
    binary = kernel(f"float v = 0.0; if (i < m) v = {read} * 2.0; y[i] = v;", uniform)
    options = {} if read == "x[0]" else {"assume": ()}
    assert flattened(binary, {2: [np.float32(4)]}, **options).count("OpSelect") == 1


def test_an_array_of_uniforms_needs_no_assumption():
    uniform = "layout(binding = 2) uniform U { float table[3]; };"
    flattened(kernel("y[i] = i < m ? table[i] : 0.0;", uniform), {2: floats(3)}, assume=())


def test_an_invocations_own_array_is_checked_against_its_length():
    body = "float own[3]; own[m % 3] = 2.0; y[i] = i < m ? own[i] + x[i] : 0.0;"
    assert re.search(r"OpULessThan %bool %\d+ %uint_3", flattened(kernel(body)).text)


def test_a_guarded_divisor_becomes_1():
    flattened(kernel("y[i] = n > 0 ? x[i % n] : 0.0;"))


@pytest.mark.parametrize("env", ["vulkan1.0", "vulkan1.2"])
def test_vectors_in_old_and_new_versions(env):
    vectors = "layout(binding = 2) readonly buffer V { vec2 v[]; };"
    binary = kernel("vec2 w = i < m ? v[i] : vec2(1.0); y[i] = w.x - w.y;", vectors, env=env)
    flattened(binary, {2: [[floats(2)[0]] * 3]})


def physical(members, read, align=4):
    source = f"""#version 450
        #extension GL_EXT_buffer_reference : require
        #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
        layout(local_size_x = 8) in;
        layout(buffer_reference, buffer_reference_align = {align})
            readonly buffer R {{ {members} }};
        layout(binding = 1) buffer Y {{ float y[]; }};
        layout(push_constant) uniform P {{ R r; uint64_t raw; uint m; }};
        void main() {{ uint i = gl_GlobalInvocationID.x; y[i] = i < m ? {read} : 0.0; }}"""
    return compiled(source)


def through_page(binary, start, page=PAGE):
    """Three floats lie at `start` past the pointer, which is wild when no lane is to use it."""
    base = 1 << 40
    pushes = [(3, 3, 0), (base, base, 3)]
    memory = {base + start: struct.pack("<3f", 1, 2, 3)}
    return flattened(binary, pushes=pushes, memory=memory, zero_page=page)


def test_a_raw_address_selects_its_base_and_index_and_needs_no_select_against_zero():
    text = through_page(physical("float v[];", "r.v[i]"), 0).text
    assert re.findall(r"OpSelect %(_ptr|uint|float)", text) == ["_ptr", "uint"]


def test_an_address_from_integers_keeps_its_sum_outside_the_selects():
    text = through_page(physical("float v;", "R(raw + uint64_t(i) * 4).v"), 0).text
    assert sorted(re.findall(r"OpSelect %(\w+)", text)) == ["uint", "ulong"]


@pytest.mark.parametrize(
    ("offset", "align", "page", "stated"),
    [
        (16, 16, PAGE + 4, 16),  # The page plus what alignment takes.
        (1 << 20, 16, PAGE, 16),  # The offset alone would leave the page.
        (0, 1 << 18, PAGE + (1 << 16), 1 << 16),  # No address in the page is so aligned.
    ],
)
def test_stated_alignments_stay_true(offset, align, page, stated):
    binary = physical(f"layout(offset = {offset}) float v;", "r.v", align)
    assert f"Aligned {align}\n" in disassembled(binary)
    assert f"Aligned {stated}\n" in through_page(binary, offset, page).text


def test_a_raw_address_needs_the_page():
    assert optimized(physical("float v[];", "r.v[i]")).report["declined"] == {"needs-zero-page": 1}


LONG = "".join(f"v = sqrt(v + {at}.5);" for at in range(40))
HEAVY = " + ".join(f"x[i * {at + 2}]" for at in range(6))


@pytest.mark.parametrize(
    ("reason", "arm", "declarations"),
    [
        ("store-in-arm", "v = x[i]; y[i + 8] = v;", ""),
        ("atomic-in-arm", "v = x[atomicAdd(count, 1)];", "shared uint count;"),
        ("barrier-in-arm", "v = x[i]; memoryBarrierBuffer();", ""),
        ("writable-load", "v = y[i + 1];", ""),
        ("writable-load", "v = tile[i];", "shared float tile[8];"),
        (
            "volatile-load",
            "v = z[i];",
            "layout(binding = 2) volatile readonly buffer Z { float z[]; };",
        ),
        ("arm-too-long", f"v = x[i]; {LONG}", ""),
        ("flat-costs-more", f"v = {HEAVY};", ""),
        (
            "buffer-chosen-by-index",
            "v = z[n].w[i];",
            "layout(binding = 2) readonly buffer Z { float w[]; } z[4];",
        ),
    ],
)
def test_left_alone(reason, arm, declarations):
    output = optimized(kernel(f"float v = 0.0; if (i < m) {{ {arm} }} y[i] = v;", declarations))
    assert output.report["declined"] == {reason: 1}
    assert output.count("OpBranchConditional") == 1


def test_a_call_is_left_alone():
    binary = kernel("y[i] = i < m ? x[i] + two() : 0.0;", "float two() { return 2.0; }", "-O0")
    text = re.sub(r".*OpStore %\d+ %\w+\n(?= *OpBranch)", "", disassembled(binary))
    assert optimized(assembled(text)).report["declined"] == {"call-in-arm": 1}


def test_dont_flatten():
    output = optimized(kernel("float v = 0.0; [[dont_flatten]] if (i < m) v = x[i]; y[i] = v;"))
    assert output.report["declined"] == {"dont-flatten": 1}
    assert "DontFlatten" in output.text


def test_other_stages_are_left_alone():
    source = """#version 450
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(location = 0) flat in uint i;
        layout(location = 0) out float color;
        void main() { color = i < 4 ? x[i] : 0.0; }"""
    assert optimized(compiled(source, stage="frag")).report["declined"] == {"not-compute": 1}


@pytest.mark.parametrize(("weights", "branches"), [("1 1", 0), ("1 99", 1)])
def test_branch_weights_decide(weights, branches):
    text = re.sub("OpBranchConditional .*", rf"\g<0> {weights}", disassembled(kernel(GUARDED)))
    output = optimized(assembled(text))
    assert output.count("OpBranchConditional") == branches
    assert (f" {weights}\n" in output.text[output.text.index("OpFunction ") :]) == bool(branches)


def test_the_target_decides():
    binary = kernel("y[i] = i < m ? x[i] + x[i + 1] : 0.0;")
    assert optimized(binary).count("OpBranchConditional") == 0
    assert optimized(binary, target="cpu").report["declined"] == {"flat-costs-more": 1}


def test_skip_turns_it_off():
    assert optimized(kernel(GUARDED), skip="guarded-loads").count("OpBranchConditional") == 1


def test_a_ragged_matmul_stays_in_bounds():
    binary = compiled((SHADERS / "matmul.comp").read_text())
    output, (m, n, k) = optimized(binary), (5, 9, 11)
    buffers = {0: floats(m * k), 1: floats(k * n), 2: floats(m * n)}
    product = Shader(output.binary, buffers, (m, n, k)).run(2, 1)[2]
    a, b = (np.reshape(buffers[at], shape) for at, shape in enumerate([(m, k), (k, n)]))
    assert product == [(a @ b).ravel().tolist()]
    assert output.count("OpBranchConditional") == 3  # Two loops and the store.


def test_only_element_zero_of_a_sized_buffer_is_taken_to_exist():
    sized = "layout(binding = 2) readonly buffer B { float b[4096]; };"
    output = optimized(kernel("y[i] = n > 4000 ? b[4000] : 0.0;", sized), target="gpu")
    assert output.count("OpBranchConditional") == 0
    assert not re.search(r"OpAccessChain .* %u?int_4000\n", output.text)


@pytest.mark.parametrize(
    ("count", "body"),
    [
        ("4", "if (m < 4) y[i] = 1.0; uint k = 0; if (n < 4) k = bs[n].b.length(); y[i] += k;"),
        ("", "y[i] = n > 9 ? bs[9].b[i] : 0.0;"),
    ],
)
def test_a_descriptor_that_may_be_missing_stays_behind_its_guard(count, body):
    buffers = f"layout(binding = 2) readonly buffer B {{ float b[]; }} bs[{count}];"
    extension = "#extension GL_EXT_nonuniform_qualifier : require\n"
    keep = "void unused() { y[0] = bs[m].b[0]; }"  # This keeps the array unsized.
    output = optimized(kernel(body, f"{extension}{buffers}\n{keep}"))
    assert {"trap-in-arm", "buffer-chosen-by-index"} & set(output.report["declined"])
