"""Random networks against the oracle. GRENADE_NETWORKS=10000 runs that many."""

import dataclasses
import os

import pytest
from hypothesis import given

import grenade as g
from grenade.layers._built_in import BUILT_IN
from tests import checks, oracle
from tests.engine import DTYPES, ISAS, using_isa
from tests.networks import cases, random_case

NETWORKS = int(os.environ.get("GRENADE_NETWORKS", "150"))
GROUP = 25
OPTIMIZERS = [g.LearningParameters(0.1, 0.9, 0.01), g.SGD(0.1, momentum=0.5), g.Adam(0.1, eps=0.1)]


def check(seed):
    """Returns whether the gradients could be compared, in each dtype and by differences."""
    compared = []
    for dtype in DTYPES:
        case = random_case(seed, dtype=dtype)
        compared.append(checks.check_against_oracle(case, training=seed % 5 > 0))
    compared.append(checks.check_finite_differences(case))
    with using_isa(ISAS[seed // 2 % len(ISAS)]):
        case = random_case(seed, dtype=DTYPES[seed // 7 % 2])
        checks.check_step(case, OPTIMIZERS[seed // 3 % len(OPTIMIZERS)], seed)
        checks.check_purity(case)
    return compared


@pytest.mark.parametrize("first", range(0, NETWORKS, GROUP))
def test_random_networks(first):
    compared = []
    for seed in range(first, first + GROUP):
        try:
            compared.append(check(seed))
        except Exception as error:
            case = random_case(seed)
            error.add_note(f"seed {seed}: {case.network} on {case.x.shape}, {case.lengths=}")
            raise
    assert all(sum(column) >= GROUP // 3 for column in zip(*compared, strict=True))


@pytest.mark.parametrize(
    "seed", [984, 3181], ids=["one padded step of interleaved images", "steps reshaped inwards"]
)
def test_rare_networks(seed):
    check(seed)


@given(cases())
def test_the_strategy_draws_networks_that_match_the_oracle(case):
    checks.check_against_oracle(case)


def test_every_layer_and_option_is_drawn():
    drawn = {kind: set() for kind in BUILT_IN.values()}
    seen = set()
    for seed in range(600):
        for node in random_case(seed).network._ready.spec.nodes:
            seen.add(type(node.layer))
            drawn[type(node.layer)].update(node.layer._arguments()[1])
    assert seen == set(BUILT_IN.values()) - {g.RandomFlip, g.RandomShift} == set(oracle.RULES)
    for kind in filter(dataclasses.is_dataclass, seen):
        assert drawn[kind] == {field.name for field in dataclasses.fields(kind) if field.kw_only}
