"""Functions that are built in Python, and checks of what they compute."""

import numpy as np

import supple
from supple import ir

n, m, k = map(ir.symbol, "nmk")


def function(body, **types):
    """`body` takes the builder and a parameter of each type."""
    b = ir.BlockBuilder()
    return b.finish(body(b, *(b.parameter(name, type) for name, type in types.items())))


def assert_computes(built, reference, *calls):
    """Both the interpreter and the compiled code must agree with `reference`, in each call."""
    vm = supple.VM(supple.compile(built))
    for inputs in calls:
        expected = reference(*inputs)
        expected = expected if isinstance(expected, tuple | list) else [expected]
        for results in (ir.interpret(built, list(inputs)), vm.run(list(inputs))):
            for got, wanted in zip(results, map(np.asarray, expected), strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                if got.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6)
                else:
                    np.testing.assert_array_equal(got, wanted)


def operators_of(built):
    return [each.op.name for each in built.walk() if each.op != "constant"]
