"""An operator: squareplus(x) = (x + sqrt(x * x + b)) / 2, a smooth ReLU."""

import numpy as np
import onnx

import supple
from supple import ir


def squareplus(x: ir.Value, *, b: float = 4) -> ir.Value:
    return (x + ir.sqrt(x * x + b)) / 2


ir.register_converter("com.example.Squareplus", squareplus)

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17, "com.example": 1]>
    main (float[n, 64] x, float[64, 32] w) => (float[n, 32] y) {
        product = MatMul(x, w)
        y = com.example.Squareplus<b = 2.0>(product)
    }""")
random = np.random.default_rng(0)
x, w = random.standard_normal((5, 64), np.float32), random.standard_normal((64, 32), np.float32)
vm = supple.VM(supple.compile(model, constants={"w": w}))
np.testing.assert_allclose(vm(x), (x @ w + np.sqrt((x @ w) ** 2 + 2)) / 2, atol=1e-4)

print(ir.optimize(ir.from_onnx(model), supple.Pipeline().until("fuse")))
