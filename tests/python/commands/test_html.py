"""The page of `inspect --html`, in headless Chromium."""

import html
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest

import models
from command import error_of, succeed
from samples import ROOT

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.unsanitized]

# It moves the sliders as a user would, and leaves what the page then shows in its last element.
PROBE = """<script>
const all = (query, within = document) => [...within.querySelectorAll(query)];
const texts = (query, within) => all(query, within).map((each) => each.textContent.trim());
const settings = SETTINGS.map((sizes) => {
  for (const label of all("#sliders label").filter((label) => label.textContent in sizes)) {
    label.control.value = sizes[label.textContent];
    label.control.dispatchEvent(new Event("input"));
  }
  const boxes = all("#chart rect").map((box) => {
    box.dispatchEvent(new Event("mouseenter"));
    const { x, y, width, height } = box.getBBox();
    return { x, y, width, height, detail: document.getElementById("detail").textContent };
  });
  return { arena: Number(document.getElementById("totals").dataset.arena), boxes };
});
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify({
  settings,
  title: document.title,
  sliders: all("#sliders label").map((label) => label.textContent),
  boxes: all("#graph .node").map((node) => texts("text", node)),
  arrows: all("#graph .edge").map((edge) => texts("title, text", edge)),
  blocks: texts("#graph .cluster text"),
  elements: [...new Set(all("body *").map((element) => element.localName))],
  scripts: all("script").length,
  attacked: "attacked" in window,
});
</script></body>"""


def shown(*settings, page="page.html"):
    probed = Path("probed.html").resolve()
    probe = PROBE.replace("SETTINGS", json.dumps(settings))
    probed.write_text(Path(page).read_text().replace("</body>", probe))
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={probed.parent / 'profile'}", "--dump-dom", probed.as_uri()]
    document = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", document, re.DOTALL)[1]))


def make_page(content, *flags):
    Path("model.onnx").write_bytes(content)
    succeed("compile", "model.onnx", *flags, "-o", "model.supple")
    succeed("inspect", "model.supple", "--html", "-o", "page.html")


def test_the_graph_shows_fusion_groups_and_symbolic_shapes():
    make_page(models.mlp())
    page = shown()
    assert page["title"] == "model.supple"
    first, *kernels, last = page["boxes"]
    assert (first, last) == (["x", "f32[n, 37]"], ["y", "f32[n, 10]"])
    operators = [re.findall(r"\((\w+)\)", " ".join(texts)) for texts in kernels]
    assert operators == [["Gemm", "Relu"], ["MatMul", "Add"], ["LogSoftmax"]]
    assert kernels[0].count("f32[n, 70]") == 2
    types = ["f32[n, 37]", "f32[n, 70]", "f32[n, 10]", "f32[n, 10]"]
    assert page["arrows"] == [[f"step{i}->step{i + 1}", type] for i, type in enumerate(types)]
    assert not re.search(r"\b(src|href)=|url\(|@import", Path("page.html").read_text())


@pytest.mark.parametrize(
    ("content", "flags", "settings"),
    [
        (models.conv_net(), [], [{"n": 1, "h": 33, "w": 70}, {"n": 7, "h": 200, "w": 9}]),
        (models.lstm("bidirectional"), ["--buckets", "n=2"], [{"t": 5, "n": 2}, {"t": 90, "n": 3}]),
    ],
    ids=["conv", "lstm"],
)
def test_the_sliders_redraw_the_true_plan(content, flags, settings):
    make_page(content, *flags)
    page = shown(*settings)
    assert sorted(page["sliders"]) == sorted(settings[0])
    assert any(block.startswith("loop of") for block in page["blocks"]) == ("t" in settings[0])
    for sizes, chart in zip(settings, page["settings"], strict=True):
        given = [flag for name, size in sizes.items() for flag in ("--size", f"{name}={size}")]
        report = json.loads(succeed("inspect", "model.supple", "--json", *given))
        assert chart["arena"] == report["arena_peak"]["bytes"]
        assert len(chart["boxes"]) >= 2
        places = []
        for box in chart["boxes"]:
            size, offset = map(
                int, re.search(r"(\d+) bytes at offset (\d+)", box["detail"]).groups()
            )
            assert box["y"] == pytest.approx(376 - 366 * (offset + size) / chart["arena"], abs=0.01)
            places.append((box["x"], box["x"] + box["width"] - 0.01, offset, offset + size))
        for a, b in itertools.combinations(places, 2):
            assert a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2]


NAMES = [
    "</script><script>window.attacked = 1</script>",
    '"><img src=x onerror="window.attacked = 1">',
    'a\\N \\G \\" ]]> <!-- &lt; &#60; & <b>é, 字',
]


@pytest.mark.parametrize("name", NAMES, ids=["script", "image", "escapes"])
def test_names_stay_text(name):
    model = onnx.load_from_string(models.renamed(models.mlp(), {"x": name}))
    model.graph.node[0].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    make_page(model.SerializeToString())
    page = shown({})
    assert (page["attacked"], page["scripts"]) == (False, 3)
    assert not {"img", "b", "a"} & set(page["elements"])
    assert page["sliders"] == [name]
    assert page["boxes"][0][0] == name
    assert any(name in text for text in page["boxes"][1])
    assert name in page["settings"][0]["boxes"][0]["detail"]


def test_names_may_be_any_bytes_of_any_length():
    content = models.renamed(models.mlp(), {"x": "\x01\uffff@@" + "x" * 50000})
    Path("model.onnx").write_bytes(content.replace(b"@@", b"\xff\xc3"))
    Path("page.html").write_text(succeed("inspect", "--html", "model.onnx"))
    assert len(shown()["boxes"]) == 5


def test_what_keeps_it_from_being_made_is_named():
    Path("model.onnx").write_bytes(models.mlp())
    without_programs = os.environ | {"PATH": "/nowhere"}
    assert "install Graphviz" in error_of("inspect", "model.onnx", "--html", env=without_programs)
    old = ROOT / "tests/fixtures/format1/model.supple"
    assert "compile the model again" in error_of("inspect", old, "--html", "page.html")
    assert "place of a model" in error_of("inspect", "--html", old, "model.onnx", status=2)
    assert sorted(Path().iterdir()) == [Path("model.onnx")]
