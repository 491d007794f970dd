"""Plots what fusion and memory planning are worth, at the sequence lengths that it is given."""

import sys
import timeit

import matplotlib.pyplot as plt
import numpy as np

import supple
from supple import nn

FUSION, PLANNING = ["fuse", "fuse-stages", "fuse-rows"], ["overwrite-dead-inputs", "plan-memory"]
LEFT_OUT = {"all passes": [], "no fusion": FUSION, "no memory planning": PLANNING}
LEFT_OUT["neither"] = FUSION + PLANNING

layer = nn.TransformerEncoderLayer(128, 1, 512, activation="gelu", batch_first=True)
block = nn.trace(layer, {"x": supple.ir.f32(1, "seq", 128)})
executables = [supple.compile(block, disable_pass=passes) for passes in LEFT_OUT.values()]

lengths = [int(each) for each in sys.argv[1:]] or [16, 64, 256, 1024, 2048]
times, sizes = [], []
for length in lengths:
    x = np.random.default_rng(0).standard_normal((1, length, 128), np.float32)
    vms = [supple.VM(executable) for executable in executables]
    for vm in vms:  # a build that is wrong has no speed worth knowing
        np.testing.assert_allclose(vm(x), vms[0](x), atol=1e-4)
    calls = [timeit.Timer(lambda vm=vm, x=x: vm(x)) for vm in vms]
    seconds = np.median([[call.repeat(2, 1)[1] for call in calls] for _ in range(15)], axis=0)
    times.append(seconds / seconds[0])
    sizes.append([vm.memory_usage()["held_bytes"] / 2**20 for vm in vms])

figure, (speed, memory) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
speed.plot(lengths, times, marker="o", label=list(LEFT_OUT))
memory.plot(lengths, sizes, marker="o")
speed.set(xscale="log", xlabel="sequence length", ylabel="time, relative to all passes")
memory.set(xscale="log", yscale="log", xlabel="sequence length", ylabel="temporaries (MiB)")
speed.legend()
figure.savefig("ablation.svg")
