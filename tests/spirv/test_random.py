"""Random shaders with loops, switches, early exits and both signs of integer."""

import random

import pytest
from spirv_cases import kernel, needs_tools, optimized
from spirv_interpreter import Shader

pytestmark = needs_tools

BUFFERS = """
layout(binding = 2) readonly buffer R { uint r[]; };
layout(binding = 3) buffer W { uint w[]; };
"""


def number(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["a", "b", "uint(s)", "i", "m", "n", "0u", "1u", "4u", "7u"])
    x, y = number(rng, depth - 1), number(rng, depth - 1)
    return rng.choice(
        [
            f"({x} {rng.choice('++--*&|^')} {y})",
            f"({x} {rng.choice(['<<', '>>', '/', '%'])} {rng.choice('1348')}u)",
            f"uint(int({x}) {rng.choice(['>> 2', '/ 4', '- s', '* -1'])})",
            f"({condition(rng, depth - 1)} ? {x} : {y})",
            f"({x} < 5u ? r[{x}] : {y})",
            f"({y} != 0u ? {x} / ({y} + i * (n - n)) : 3u)",
            f"min({x}, {y})",
        ]
    )


def condition(rng, depth):
    x, y = number(rng, depth), number(rng, depth)
    relation = rng.choice(["<", "<=", "==", "!=", ">"])
    plain = rng.choice([f"{x} {relation} {y}", f"int({x}) {relation} s"])
    return rng.choice([f"({plain})", f"!({plain})", f"({plain} && i < m)", f"({plain} || a > b)"])


def statements(rng, depth, in_loop=False):
    def inner(loop=in_loop):
        return f"{{ {statements(rng, depth - 1, loop)} }}"

    lines = []
    for _ in range(rng.randrange(1, 4)):
        kind, value = rng.randrange(9 if depth else 4), number(rng, 2)
        if kind < 3:
            lines.append([f"a = {value};", f"b += {value};", f"s = int({value});"][kind])
        elif kind == 3:
            leave = rng.choice(["break;", "continue;", "return;"] if in_loop else ["return;"])
            lines.append(rng.choice([f"w[i] += {value};", f"if ({condition(rng, 0)}) {leave}"]))
        elif kind < 7:
            lines.append(
                f"if ({condition(rng, 1)}) {inner()}" + rng.choice(["", f" else {inner()}"])
            )
        elif kind == 7:
            end = rng.choice(["", "", "break;"])
            lines.append(f"for (uint k = 0; k < n; k++) {{ a += k; {inner(True)} {end} }}")
        else:
            lines.append(f"switch (a & 3u) {{ case 0: {inner()} case 2: {inner()} break; }}")
    return " ".join(lines)


@pytest.mark.parametrize("seed", range(16))
def test_behaviour_is_kept(seed):
    code = statements(random.Random(seed), 3)
    body = f"uint a = m + i, b = n; int s = int(i) - 3; {code} w[i] ^= a + 3 * b + 5 * uint(s);"
    binary = kernel(body, BUFFERS, *["-O0"] * (seed % 8 == 7))
    output = optimized(binary).binary
    buffers = {2: [[9, 2, 2**32 - 1, 0, 4]], 3: [[1] * 8]}
    for push in [(0, 0), (3, 1), (6, 3)]:
        assert Shader(output, buffers, push).run(1) == Shader(binary, buffers, push).run(1)
