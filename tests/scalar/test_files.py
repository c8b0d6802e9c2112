"""The file tests in rules/ and passes/."""

from pathlib import Path

import pytest
from clif_cases import cases, check_case, directives

from egopt.saturate.rules import shipped_rules

RULES = cases(Path(__file__).with_name("rules"))
CASES = RULES | cases(Path(__file__).with_name("passes"))

# CLIF has no type of one bit, so these are tested on SPIR-V.
ON_BOOLEANS = {"nonzero-not", "select-not"}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_case(CASES[name])


@pytest.mark.parametrize("kind", ["fires", "misses"])
def test_every_rule_has_a_case(kind):
    tested = {rule for text in RULES.values() for rule in directives(text, kind)}
    assert tested == {rule.name for rule in shipped_rules("scalar")} - ON_BOOLEANS
