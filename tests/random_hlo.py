"""Seeded random HLO modules, whose values stay small and depend smoothly on their inputs."""

import random
from math import prod

Shape = tuple[int, ...]

_REDUCERS = "".join(
    f"{op} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] {op}(a, b)\n}}\n"
    for op in ("add", "maximum")
)


def _type(shape: Shape, element: str = "f32") -> str:
    return f"{element}[{','.join(map(str, shape))}]"


def _set(numbers) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


class _Body:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.lines, self.shapes = rng, [], {}

    def add(self, shape: Shape, text: str, element: str = "f32") -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f" {name} = {_type(shape, element)} {text}")
        if element == "f32":
            self.shapes[name] = shape
        return name

    def pick(self, shape: Shape | None = None) -> str:
        names = [n for n, s in self.shapes.items() if (s == shape if shape is not None else s)]
        return self.rng.choice(names[-4:] if self.rng.random() < 0.6 else names)

    def fill(self, shape: Shape, value: float) -> str:
        return self.add(shape, f"broadcast({self.add((), f'constant({value})')}), dimensions={{}}")

    def index(self, shape: Shape) -> list[str]:
        return [self.add((), f"constant({self.rng.randrange(n)})", "s32") for n in shape]

    def step(self) -> None:
        x = self.pick()
        names = "unary unary binary binary binary scale reduce normalize normalize reshape"
        names += " transpose shift join mask update reverse narrow product"
        getattr(self, self.rng.choice(names.split()))(x, self.shapes[x])

    def unary(self, x: str, shape: Shape) -> None:
        op = self.rng.choice(["tanh", "negate", "abs", "sine", "exponential"])
        self.add(shape, f"{op}({self.add(shape, f'tanh({x})') if op == 'exponential' else x})")

    def binary(self, x: str, shape: Shape) -> None:
        op = self.rng.choice(["add", "subtract", "multiply", "maximum"])
        y = self.pick(shape)
        self.add(shape, f"{op}({x}, {self.add(shape, f'tanh({y})') if op == 'multiply' else y})")

    def scale(self, x: str, shape: Shape) -> None:
        op, value = self.rng.choice(
            [("multiply", 1), ("multiply", 0.3), ("divide", 4), ("add", 0), ("add", 0.5)]
        )
        self.add(shape, f"{op}({x}, {self.fill(shape, value)})")

    def reduce(self, x: str, shape: Shape) -> tuple[str, list[int]]:
        axis = len(shape) - 1 if self.rng.random() < 0.7 else self.rng.randrange(len(shape))
        kept = [at for at in range(len(shape)) if at != axis]
        op, start = self.rng.choice([("add", 0), ("maximum", 0.5), ("maximum", "-inf")])
        rest = tuple(shape[at] for at in kept)
        start = self.add((), f"constant({start})")
        y = self.add(rest, f"reduce({x}, {start}), dimensions={{{axis}}}, to_apply={op}")
        if op == "add":
            del self.shapes[y]
            y = self.add(rest, f"divide({y}, {self.fill(rest, shape[axis])})")
        return y, kept

    def normalize(self, x: str, shape: Shape) -> None:
        y, kept = self.reduce(x, shape)
        wide = self.add(shape, f"broadcast({y}), dimensions={_set(kept)}")
        self.add(shape, f"subtract({self.pick(shape)}, {wide})")

    def reshape(self, x: str, shape: Shape) -> None:
        alike = [other for other in self.shapes.values() if prod(other) == prod(shape)]
        self.add(
            self.rng.choice([*alike, (prod(shape),), (*shape[:3], 1, *shape[3:])]), f"reshape({x})"
        )

    def transpose(self, x: str, shape: Shape) -> None:
        order = self.rng.sample(range(len(shape)), len(shape))
        self.add(tuple(shape[at] for at in order), f"transpose({x}), dimensions={_set(order)}")

    def part(self, x: str, shape: Shape, axis: int, start: int, stop: int) -> str:
        spans = [f"[{start}:{stop}]" if at == axis else f"[0:{n}]" for at, n in enumerate(shape)]
        part = (*shape[:axis], stop - start, *shape[axis + 1 :])
        return self.add(part, f"slice({x}), slice={_set(spans)}")

    def shift(self, x: str, shape: Shape) -> None:
        if shape[0] > 1:
            padding = "x".join(["0_1", *["0_0"] * (len(shape) - 1)])
            rest, zero = self.part(x, shape, 0, 1, shape[0]), self.add((), "constant(0)")
            self.add(shape, f"pad({rest}, {zero}), padding={padding}")

    def join(self, x: str, shape: Shape) -> None:
        axis = self.rng.randrange(len(shape))
        if (n := shape[axis]) > 1:
            late = self.part(x, shape, axis, n // 2, n)
            early = self.part(self.pick(shape), shape, axis, 0, n // 2)
            self.add(shape, f"concatenate({late}, {early}), dimensions={{{axis}}}")

    def mask(self, x: str, shape: Shape) -> None:
        y = self.pick(shape)
        a, b = (
            self.add(shape, f"iota(), iota_dimension={at}", "s32") for at in (0, len(shape) - 1)
        )
        way = self.rng.choice(["LT", "GE", "NE", "EQ"])
        chosen = self.add(shape, f"compare({a}, {b}), direction={way}", "pred")
        self.add(shape, f"select({chosen}, {x}, {y})")

    def update(self, x: str, shape: Shape) -> None:
        sizes, source = (1, *shape[1:]), self.pick(shape)
        starts = ", ".join(self.index(shape))
        row = self.add(
            sizes, f"dynamic-slice({source}, {starts}), dynamic_slice_sizes={_set(sizes)}"
        )
        row = self.add(sizes, f"negate({row})")
        self.add(shape, f"dynamic-update-slice({x}, {row}, {', '.join(self.index(shape))})")

    def reverse(self, x: str, shape: Shape) -> None:
        self.add(shape, f"reverse({x}), dimensions={{{self.rng.randrange(len(shape))}}}")

    def narrow(self, x: str, shape: Shape) -> None:
        wide = self.add(shape, f"convert({x})", "f64")
        self.add(shape, f"convert({self.add(shape, f'add({wide}, {wide})', 'f64')})")

    def product(self, x: str, shape: Shape) -> None:
        if len(shape) == 2 and shape[0] <= 128:
            attrs = "lhs_contracting_dims={1}, rhs_contracting_dims="
            square = (shape[0], shape[0])
            gram = self.add(square, f"dot({x}, {self.pick(shape)}), {attrs}{{1}}")
            weights = self.add(square, f"divide({gram}, {self.fill(square, prod(shape))})")
            del self.shapes[gram]
            self.add(shape, f"dot({self.add(square, f'tanh({weights})')}, {x}), {attrs}{{0}}")


def random_module(seed: int, steps: int = 24) -> str:
    """Every third one is a loop, and every other one lets an output take an input's buffer."""
    rng = random.Random(seed)
    shape = rng.choice([(4, 128), (8, 8), (2, 3, 128), (128, 128), (6, 1, 4), (16, 256)])
    state = f"({', '.join([_type(shape)] * 3)})"
    looped = f"({', '.join([_type(shape)] * 3)}, s32[])"
    body, is_loop = _Body(rng), seed % 3 == 2
    for at in range(3):
        body.add(shape, f"get-tuple-element(state), index={at}" if is_loop else f"parameter({at})")
    for _ in range(steps):
        body.step()
    results = [body.pick(shape) for _ in range(3)]
    aliases = ", input_output_alias={ {0}: (1, {}, may-alias) }" * (seed % 2)
    head, lines = f"HloModule random_{seed}{aliases}\n{_REDUCERS}", "\n".join(body.lines)
    if not is_loop:
        results += [body.pick(), body.pick()]
        types = ", ".join(_type(body.shapes[name]) for name in results)
        return (
            f"{head}ENTRY main {{\n{lines}\n ROOT all = ({types}) tuple({', '.join(results)})\n}}"
        )
    counter = f" state = {looped} parameter(0)\n i = s32[] get-tuple-element(state), index=3"
    array = _type(shape)
    return f"""{head}body {{\n{counter}\n{lines}
 one = s32[] constant(1)
 next = s32[] add(i, one)
 ROOT all = {looped} tuple({", ".join(results)}, next)
}}
more {{\n{counter}
 trips = s32[] constant(2)
 ROOT below = pred[] compare(i, trips), direction=LT
}}
ENTRY main {{
 a = {array} parameter(0)
 b = {array} parameter(1)
 c = {array} parameter(2)
 zero = s32[] constant(0)
 first = {looped} tuple(a, b, c, zero)
 last = {looped} while(first), condition=more, body=body
 x = {array} get-tuple-element(last), index=0
 y = {array} get-tuple-element(last), index=1
 z = {array} get-tuple-element(last), index=2
 ROOT all = {state} tuple(x, y, z)
}}"""
