"""Flag values that have a unit."""

import re

import click

_POWERS = {"K": 10, "M": 20, "G": 30, "T": 40}


class _Size(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "size"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        if isinstance(value, int):
            return value
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([KMGT])(?:I?B)?", str(value).strip().upper())
        if found is None:
            self.fail(f"{value!r} is no size such as 512M or 4G", param, ctx)
        size = int(float(found[1]) * 2 ** _POWERS[found[2]])
        if size < 128 << 20:
            self.fail(f"{value} is less than the 128M that egopt itself needs", param, ctx)
        return size


class _Seconds(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "seconds"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = float(str(value).removesuffix("s"))
        except ValueError:
            seconds = -1
        if not seconds >= 0:
            self.fail(f"{value!r} is no number of seconds, such as 10, 0.5 or inf", param, ctx)
        return seconds


SIZE = _Size()
SECONDS = _Seconds()
