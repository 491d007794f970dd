"""The code samples in the manual, and the files that they mention."""

import re
from pathlib import Path

import numpy as np

import models
from random_onnx.masked import MaskedMaker

ROOT = Path(__file__).resolve().parents[2]
MANUAL = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))
TUTORIALS = [page for page in MANUAL if "/tutorials/" in page]
PAGES = ["README.md", *(page for page in MANUAL if page not in TUTORIALS)]

BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def blocks(page, *languages):
    """Each as (language, code). A comment before a block says why it is left out."""
    found = BLOCK.findall((ROOT / page).read_text())
    return [
        (language, code)
        for left_out, language, code in found
        if language in languages and not left_out
    ]


def write_files(folder):
    classifier = models.parse(
        "(float[batch,3,height,width] image) => (float[batch,10] scores)",
        """a = Conv<pads=[1,1,1,1]>(image, filters)  b = Relu(a)  c = GlobalAveragePool(b)
           d = Flatten(c)  scores = MatMul(d, head)""",
        filters=(16, 3, 3, 3),
        head=(16, 10),
    )
    masked = models.parse(
        "(int64[batch,seq] ids, float[batch,seq] mask) => (float[batch] y)",
        "a = Gather(table, ids)  b = Mul(a, mask)  y = ReduceSum<keepdims=0>(b, axes)",
        table=(100,),
        axes=np.array([1]),
    )
    decoder = models.parse(
        """(int64[batch,seq] input_ids, float[batch,past,8] cache)
           => (float[batch,seq,50] logits, float[batch,total,8] longer)""",
        """a = Gather(table, input_ids)  longer = Concat<axis=1>(cache, a)
           b = ReduceMean<axes=[1]>(longer)  c = Add(a, b)  logits = MatMul(c, head)""",
        table=(50, 8),
        head=(8, 50),
    )
    caches = {"cache": "past_key_values.0.key", "longer": "present.0.key"}
    (folder / "decoder.onnx").write_bytes(models.renamed(decoder, caches))
    encoder = MaskedMaker(0, form="ints").build(["attention", "mlp"], ["all"])
    states = {encoder.graph.output[0].name: "states"}
    (folder / "encoder.onnx").write_bytes(models.renamed(encoder.SerializeToString(), states))
    (folder / "model.onnx").write_bytes(classifier)
    (folder / "bert.onnx").write_bytes(masked)
    np.save(folder / "cat.npy", models.normal(1, 3, 20, 24))
    np.savez(folder / "in.npz", image=models.normal(2, 3, 9, 9))
