"""The self-test's answers are those of the twins, which the other tests compare with theirs."""

import jax
import pytest

from jaxsparse.kernels import native, selftest
from jaxsparse.kernels.backends import BACKENDS
from tests.devices import DEVICE


@pytest.mark.skipif(DEVICE == "emulator", reason="runs no native kernel")
def test_the_twins_give_the_answers():
    trials = {name: (case, BACKENDS["portable"]) for name, case in selftest.cases().items()}
    outcomes = selftest.run_all(trials, jax.devices()[0])
    assert {name: text for name, (passed, text) in outcomes.items() if not passed} == {}


@pytest.mark.skipif(DEVICE != "cpu", reason="`doctor` checks a GPU")
def test_the_handlers_give_the_answers():
    handlers = native.cpu_module().handlers()
    outcomes = selftest.check(handlers, jax.devices()[0], gpu=False)
    assert {name for (name, _), outcome in outcomes.items() if outcome.passed} == set(handlers)
