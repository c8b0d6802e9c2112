"""Random functions with loops, cycles of two entries, memory, calls and traps."""

import random

WIDTHS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64}
BINARY = [
    "iadd",
    "iadd",
    "isub",
    "isub",
    "imul",
    "band",
    "band",
    "bor",
    "bxor",
    "umin",
    "smax",
    "umulhi",
    "smulhi",
]
SHIFTS = ["ishl", "ushr", "sshr", "rotl", "rotr"]
CONDITIONS = ["eq", "eq", "ne", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge"]


class _Writer:
    def __init__(self, rng: random.Random, effects: float) -> None:
        self.rng = rng
        self.effects = effects
        self.lines: list[str] = []
        self.scope: list[tuple[str, str]] = []
        self.count = 0

    def name(self, type_: str) -> str:
        self.count += 1
        self.scope.append((f"v{self.count}", type_))
        return f"v{self.count}"

    def emit(self, type_: str, text: str) -> str:
        self.lines.append(f"    {self.name(type_)} = {text}")
        return self.scope[-1][0]

    def constant(self, type_: str) -> str:
        width, rng = WIDTHS[type_], self.rng
        power = 1 << rng.randrange(width)
        value = rng.choice([0, 0, 1, -1, power, power - 1, width - 1, rng.randrange(-9, 20)])
        return self.emit(type_, f"iconst.{type_} {value}")

    def pick(self, type_: str) -> str:
        known = [name for name, kind in self.scope if kind == type_]
        if not known or self.rng.random() < 0.25:
            return self.constant(type_)
        return self.rng.choice(known[-3:] if self.rng.random() < 0.7 else known)

    def step(self) -> None:
        rng, pick = self.rng, self.pick
        type_, other = rng.choices(list(WIDTHS), [3, 1, 5, 2], k=2)
        roll = rng.random()
        if rng.random() < self.effects:
            self.effect(type_)
        elif roll < 0.45:
            self.emit(type_, f"{rng.choice(BINARY)} {pick(type_)}, {pick(type_)}")
        elif roll < 0.57:
            self.emit(type_, f"{rng.choice(SHIFTS)} {pick(type_)}, {pick(other)}")
        elif roll < 0.64:
            self.emit(type_, f"{rng.choice(['ineg', 'bnot', 'clz', 'iabs'])} {pick(type_)}")
        elif roll < 0.76:
            self.emit("i8", f"icmp {rng.choice(CONDITIONS)} {pick(type_)}, {pick(type_)}")
        elif roll < 0.84:
            self.emit(type_, f"select {pick(other)}, {pick(type_)}, {pick(type_)}")
        elif roll < 0.87:
            divisor = self.emit(type_, f"iconst.{type_} {rng.choice([-8, -3, 1, 2, 6, 7, 16])}")
            op = rng.choice(["udiv", "sdiv", "urem", "srem"])
            self.emit(type_, f"{op} {pick(type_)}, {divisor}")
        elif WIDTHS[type_] != WIDTHS[other]:
            ops = ["uextend", "sextend"] if WIDTHS[type_] > WIDTHS[other] else ["ireduce"]
            self.emit(type_, f"{rng.choice(ops)}.{type_} {pick(other)}")

    def effect(self, type_: str) -> None:
        rng, pick, roll = self.rng, self.pick, self.rng.random()
        flags = rng.choice(["", "region0", "region0", "region1 notrap"])
        place = f"{rng.choice(['v1', 'v1', 'v2', pick('i64')])}+{rng.choice([0, 0, 2])}"
        load = "load" if type_ == "i8" else rng.choice(["load", "load", "uload8", "sload8"])
        if roll < 0.3:
            self.emit(type_, f"{load}.{type_} {flags} {place}")
        elif roll < 0.55:
            extra = rng.choice(["", "notrap", "notrap", "notrap can_move"])
            self.emit(type_, f"{load}.{type_} readonly {extra} {place}")
        elif roll < 0.88:
            store = "store" if type_ == "i8" else rng.choice(["store", "istore8"])
            self.lines.append(f"    {store} {flags} {pick(type_)}, {place}")
        elif roll < 0.95:
            self.emit("i32", f"call fn0({pick('i32')})")
        elif roll < 0.98:
            self.emit(type_, f"sdiv {pick(type_)}, {pick(type_)}")
        else:
            self.lines.append(f"    {rng.choice(['trapz', 'trapnz'])} {pick(type_)}, user1")


def random_function(seed: int, *, loops: bool = True) -> str:
    rng = random.Random(seed)
    count = rng.randrange(1, 12)
    targets: list[list[int]] = []
    for block in range(count - 1):
        first = block + 1 if rng.random() < 0.8 else rng.randrange(block + 1, count)
        low = 1 if loops and rng.random() < 0.35 else block + 1
        others = rng.choice([0, 0, 1, 1, 1, 2])
        targets.append([first, *(rng.randrange(low, min(block + 4, count)) for _ in range(others))])
    targets.append([])
    dominators = reference_dominators(targets)
    params = [rng.choices(["i32", "i8"], k=rng.randrange(3)) for _ in targets]
    params[0] = ["i64", "i64", "i32", "i32", "i16", "i8"]
    writer = _Writer(rng, rng.choice([0.0, 0.15, 0.3]))
    defined: dict[int, list[tuple[str, str]]] = {}
    bodies = {}
    for block in sorted(dominators, key=lambda block: len(dominators[block])):
        writer.scope = [value for d in defined if d in dominators[block] for value in defined[d]]
        inherited = len(writer.scope)
        names = ", ".join(f"{writer.name(type_)}: {type_}" for type_ in params[block])
        writer.lines = bodies[block] = [f"block{block}({names}):"]
        for _ in range(rng.choice([0, 1, 3, 6, 14])):
            writer.step()
        edges = [f"block{t}({', '.join(map(writer.pick, params[t]))})" for t in targets[block]]
        if not edges:
            exit_ = f"return {', '.join(map(writer.pick, WIDTHS))}"
        elif len(edges) == 1:
            exit_ = f"jump {edges[0]}"
        elif len(edges) == 2:
            exit_ = f"brif {writer.pick(rng.choice(['i8', 'i32']))}, {edges[0]}, {edges[1]}"
        else:
            exit_ = f"br_table {writer.pick('i32')}, {edges[0]}, [{edges[1]}, {edges[2]}]"
        writer.lines.append(f"    {exit_}")
        defined[block] = writer.scope[inherited:]
    layout = [0, *rng.sample(sorted(bodies)[1:], len(bodies) - 1)]
    return "\n".join(
        [
            f"function %f{seed}({', '.join(params[0])}) -> {', '.join(WIDTHS)} {{",
            '    region0 = 0 ""',
            '    region1 = 1 ""',
            "    fn0 = %outside(i32) -> i32",
            *(line for block in layout for line in bodies[block]),
            "}\n",
        ]
    )


def reference_dominators(targets: list[list[int]]) -> dict[int, set[int]]:
    """By the definition: without its dominator, a block is out of reach."""

    def reached(without: int) -> set[int]:
        seen, stack = set(), [0]
        while stack:
            if (block := stack.pop()) != without and block not in seen:
                seen.add(block)
                stack += targets[block]
        return seen

    live = reached(-1)
    cut_off = {block: live - reached(block) for block in live}
    return {block: {d for d in live if block in cut_off[d]} for block in sorted(live)}
