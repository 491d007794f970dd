"""The page of `inspect --html`, driven in headless Chromium."""

import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import sync_playwright

import models
from command import error_of, succeed
from samples import ROOT

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.unsanitized]

LAYERS = 30


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "the tests need Chromium, which `./dev test` installs"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def show(browser):
    """Opens a page. A script's error, or a request for anything else, fails the test."""
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    page.set_default_timeout(120_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))

    def open_page(path="page.html"):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


def make_page(content, *flags):
    Path("model.onnx").write_bytes(content)
    succeed("compile", "model.onnx", *flags, "-o", "model.supple")
    succeed("inspect", "model.supple", "--html", "-o", "page.html")


def data_of(path="page.html"):
    return json.loads(re.search('"application/json">(.*?)</script>', Path(path).read_text())[1])


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def areas(page, selector):
    return page.locator(selector).evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )


def are_in_sight(page, selector):
    (outer,) = areas(page, "#viewport")
    return all(
        outer["left"] <= inner["left"] <= inner["right"] <= outer["right"]
        and outer["top"] <= inner["top"] <= inner["bottom"] <= outer["bottom"]
        for inner in areas(page, selector)
    )


def assert_boxes_are_apart(page):
    for a, b in itertools.combinations(areas(page, ".box"), 2):
        beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def times(count):
    return f"\N{MULTIPLICATION SIGN}{count}"


def zoom_of(page):
    return int(page.text_content("#zoom").removesuffix("%"))


def decoder(layers=LAYERS, name="/layers.{layer}/{value}"):
    """Its layers share a mask and a table, which the first one computes, and each has a cache."""
    body = ["x0 = Gather(embedding, ids)"]
    weights = {"embedding": (50, 16), "head": (16, 50), "scale": (16,)}
    for i in range(layers):
        body += [f"norm{i} = LayerNormalization(x{i}, scale)  key{i} = MatMul(norm{i}, wk{i})"]
        body += ["table = Cos(angles)"] if i == 0 else []
        body += [
            f"""turned{i} = Mul(key{i}, table)  present{i} = Concat<axis=0>(past{i}, turned{i})
                scores{i} = Gemm<transB=1>(norm{i}, present{i}, mask)  soft{i} = Softmax(scores{i})
                mixed{i} = MatMul(soft{i}, present{i})  mid{i} = Add(x{i}, mixed{i})
                up{i} = MatMul(mid{i}, wu{i})  act{i} = Relu(up{i})
                down{i} = MatMul(act{i}, wd{i})  x{i + 1} = Add(mid{i}, down{i})"""
        ]
        weights |= {f"wk{i}": (16, 16), f"wu{i}": (16, 48), f"wd{i}": (48, 16)}
    body += [f"last = LayerNormalization(x{layers}, scale)  logits = MatMul(last, head)"]
    pasts = ", ".join(f"float[past,16] past{i}" for i in range(layers))
    presents = ", ".join(f"float[?,16] present{i}" for i in range(layers))
    signature = f"""(int64[seq] ids, float[seq,16] angles, float[seq,1] mask, {pasts})
                    => (float[seq,50] logits, {presents})"""
    model = onnx.load_from_string(models.parse(signature, "\n".join(body), **weights))
    layer = 0
    for number, node in enumerate(model.graph.node[1:-2]):
        value = node.output[0].rstrip("0123456789")
        node.name = name.format(layer=layer, value=value, scrambled=f"{number * 7919 % 1009:x}")
        layer += value == "x"
    return model.SerializeToString()


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A folder with the decoder, a trace of it with made-up times, and a page of both."""
    folder = tmp_path_factory.mktemp("deep")
    (folder / "model.onnx").write_bytes(decoder())
    sizes = ["--size", "seq=5", "--size", "past=3"]
    succeed("run", "model.onnx", *sizes, "-o", "out.npz", "--trace", "trace.json", cwd=folder)
    trace = json.loads((folder / "trace.json").read_text())
    for event in trace["traceEvents"]:
        event["dur"] = 100 if "/up" in event["name"] else 10 if "/down" in event["name"] else 0
        event["dur"] *= 8 if "/layers.17/" in event["name"] else 1
    (folder / "trace.json").write_text(json.dumps(trace))
    flags = ["--html", "-o", "page.html", "--profile-from", "trace.json"]
    succeed("inspect", "model.onnx", *flags, cwd=folder)
    return folder


def test_the_graph_shows_fusion_groups_and_symbolic_shapes(show):
    make_page(models.mlp())
    page = show()
    assert page.title() == "model.supple"
    assert texts(page, ".box b") == ["Gemm + Relu", "MatMul + Add", "LogSoftmax", "x", "y"]
    types = ["f32[n, 70]", "f32[n, 10]", "f32[n, 10]", "f32[n, 37]", "f32[n, 10]"]
    assert texts(page, ".box code") == types
    tops = [area["top"] for area in areas(page, ".box")]
    assert tops[3] < tops[0] < tops[1] < tops[2] < tops[4]
    assert len(texts(page, ".edge")) == 4

    page.click(".box:has-text('Gemm')")
    details = page.text_content("#details")
    for expected in ['"a" (Gemm)f32[n, 70]', '"b" (Relu)f32[n, 70]', "kernel_0 contraction"]:
        assert expected in details
    assert len(texts(page, ".edge.chosen")) == 2
    page.click("#details .link:has-text('MatMul')")
    assert texts(page, ".box.chosen b") == ["MatMul + Add"]
    assert not re.search(r"\b(src|href)=|url\(|@import", Path("page.html").read_text())


def test_thirty_layers_open_as_one_and_unfold_on_a_click(show, deep):
    page = show(deep / "page.html")
    assert texts(page, ".box.fold :is(.count, b)") == [times(30), "/layers.#"]
    assert texts(page, ".box.input b") == ["ids", "angles", "mask", "past#"]
    assert texts(page, ".box.output :is(.count, b)") == ["logits", times(30), "present#"]
    first_view = texts(page, ".box")
    assert len(first_view) < 24
    assert zoom_of(page) >= 80
    assert_boxes_are_apart(page)

    (heading,) = areas(page, ".box.fold")
    page.click(".box.fold")
    assert areas(page, ".box.fold")[0]["top"] == pytest.approx(heading["top"], abs=1)
    assert texts(page, ".box.repeat b") == [f"/layers.{i}" for i in range(LAYERS)]
    # The shared inputs and the caches take a few lanes, and not one for each layer.
    assert areas(page, ".frame.fold")[0]["width"] < areas(page, ".box.repeat")[0]["width"] + 150
    page.click(".box.repeat:has-text('/layers.1') >> nth=0")
    assert {"norm", "up"} <= set(texts(page, ".box .name"))
    assert_boxes_are_apart(page)
    page.click(".box.fold")
    assert texts(page, ".box") == first_view

    page.click("#unfold")
    steps = data_of(deep / "page.html")["functions"][0]["steps"]
    assert len(texts(page, ".box.work")) == sum(step["kind"] == "work" for step in steps)
    page.click("#reset")
    assert texts(page, ".box") == first_view


def test_repeats_are_found_by_structure_and_not_by_names(show):
    make_page(decoder(6, name="{scrambled}"), "--buckets", "seq=1")
    page = show()
    assert texts(page, ".box.fold :is(.count, b)") == [times(6), "repeats"]
    assert texts(page, ".box.block.closed b")[0].startswith("if seq ")
    assert texts(page, ".box.input .count") == [times(6)]
    assert_boxes_are_apart(page)

    body = "a = Softmax(x)  b = MatMul(a, w)  c = CumSum(b, one)  d = ReduceMax<axes=[0]>(c)"
    body += "e = Transpose(d)  f = MatMul(e, d)  g = LogSoftmax(f)  y = ArgMax(g)"
    unlike = models.parse("(float[n,8] x) => (int64[1,8] y)", body, w=(8, 8), one=np.array(1))
    model = onnx.load_from_string(unlike)
    for i, node in enumerate(model.graph.node):
        node.name = f"/layers.{i}/step"
    make_page(model.SerializeToString())
    assert texts(show(), ".box.fold") == []


def test_layers_of_other_sizes_fold_without_any_names(show):
    lines = [f"p{i} = matmul(x{i}, w{i})\nx{i + 1} = tanh(p{i})" for i in range(8)]
    weights = ", ".join(f"w{i}: f32[{65 + 8 * i}, {73 + 8 * i}]" for i in range(8))
    body = "\n".join(lines)
    Path("m.sir").write_text(f"fn main(x0: f32[n, 65], {weights}) {{\n{body}\nreturn x8\n}}")
    succeed("inspect", "m.sir", "--disable-pass", "fuse-stages", "--html", "-o", "page.html")
    page = show()
    assert texts(page, ".box.fold .count") == [times(8)]
    assert "f32[n, #]" in texts(page, ".box.work code")


def test_search_reveals_what_a_fold_hides(show, deep):
    page = show(deep / "page.html")
    page.keyboard.press("/")
    page.keyboard.type("/UP")
    assert page.text_content("#found") == "30 found"
    assert page.get_attribute(".box.match", "data-matches") == "30"
    for key, layer in [("Enter", 0), ("Enter", 1), ("Shift+Enter", 0), ("Shift+Enter", 29)]:
        page.keyboard.press(key)
        assert page.text_content("#found") == f"{layer + 1} of 30"
        assert texts(page, ".box.repeat.heading b") == [f"/layers.{layer}"]
        assert f"/layers.{layer}/up" in page.text_content("#details h2")
        assert texts(page, ".box.chosen b") == ["MatMul + Relu"]
        assert are_in_sight(page, ".box.chosen")
    page.click("#next")
    assert page.text_content("#found") == "1 of 30"

    kernels = json.loads(succeed("inspect", deep / "model.onnx", "--json"))["kernels"]
    last = kernels[-1]["name"]
    uses = sum(last in kernel["name"] for kernel in kernels)
    for query, count in [
        ("relu", 30),
        ("[seq,50]", 2),
        (last, uses),
        ("nothing", 0),
        ("past17", 1),
    ]:
        page.fill("#search", query)
        assert page.text_content("#found") == f"{count} found"
    page.keyboard.press("Enter")
    assert page.text_content("#details h2").strip() == "past17"


def test_the_view_zooms_and_pans(show, deep):
    page = show(deep / "page.html")

    def place():
        area = areas(page, ".box.fold")[0]
        return np.array([area["left"], area["top"]])

    start, zoom = place(), zoom_of(page)
    page.mouse.move(*(start + 10))
    page.mouse.down()
    page.mouse.move(*(start + np.array([70, 40])), steps=4)
    page.mouse.up()
    assert place() == pytest.approx(start + np.array([60, 30]), abs=1)
    assert texts(page, ".box.repeat") == []  # a drag is no click

    corner = place()
    page.mouse.move(*corner)
    page.mouse.wheel(0, -300)
    page.wait_for_selector(f"#zoom:not(:text-is('{zoom}%'))")
    assert zoom_of(page) > zoom
    assert place() == pytest.approx(corner, abs=2)

    corner, zoom = place(), zoom_of(page)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowLeft")
    assert place() == pytest.approx(corner + np.array([80, -80]), abs=1)
    page.keyboard.press("+")
    assert zoom_of(page) == pytest.approx(zoom * 1.25, abs=2)
    page.click("#zoom-out")
    assert zoom_of(page) == zoom
    assert not are_in_sight(page, ".box")
    page.keyboard.press("f")
    assert are_in_sight(page, ".box")


def test_remarks_are_listed_and_marked_on_their_nodes(show, deep):
    printed = succeed("compile", deep / "model.onnx", "-o", "model.supple", "--explain")
    reasons = re.findall(r"^[a-z-]+: .*?: (.*)$", printed, re.MULTILINE)
    page = show(deep / "page.html")
    page.click("#tabs :text('Remarks')")
    assert [text.split(": ", 2)[2] for text in texts(page, "#remarks summary")] == reasons
    assert len(texts(page, "#remarks li")) == len(reasons) + printed.count("\n  also ")

    entry = page.locator("#remarks details", has_text="/layers.17/norm").first
    entry.locator("summary").click()
    entry.locator(".link", has_text="/layers.17/norm").click()
    assert texts(page, ".box.chosen :is(b, .remark)") == ["LayerNormalization", "! 1"]
    assert entry.locator("summary").text_content().split(": ", 2)[2] in page.text_content(
        "#details"
    )

    succeed("inspect", "model.supple", "--html", "-o", "page.html")
    assert "give supple inspect the model" in show().text_content("#remarks")


def test_a_trace_colours_the_kernels_and_folds_show_their_totals(show, deep):
    page = show(deep / "page.html")
    assert "4.07 ms in kernels at past=3 seq=5" in page.text_content("#times")
    assert page.text_content(".box.fold .time") == "4.07 ms · 100%"
    assert page.text_content(".box:has-text('Relu') .time") == "3.7 ms · 91%"
    assert "3.7 ms" in page.text_content("#legend")
    assert page.input_value("#sliders [aria-label=seq]") == "5"

    def blue_of(name):
        style = page.get_attribute(f".box:has(.name:text-is('{name}'))", "style")
        return int(re.search(r"rgb\(\d+, \d+, (\d+)\)", style)[1])

    assert blue_of("up") < blue_of("down") < blue_of("norm")
    page.click(".box.fold")
    shown = [text.split(" · ")[0] for text in texts(page, ".box.repeat .time")]
    assert shown == ["880 µs" if i == 17 else "110 µs" for i in range(LAYERS)]
    page.click("#times .link >> nth=0")
    assert texts(page, ".box.chosen b") == ["/layers.17"]
    assert are_in_sight(page, ".box.chosen")


def test_a_profile_is_measured_with_the_given_inputs(show):
    Path("model.onnx").write_bytes(models.lstm("forward"))
    np.save("lengths.npy", np.int32([9, 9]))
    flags = ["--profile", "--size", "t=9", "--input", "lengths=lengths.npy", "--threads", "1"]
    succeed("inspect", "model.onnx", "--buckets", "n=2", "--html", "-o", "page.html", *flags)
    (function,) = data_of()["functions"]
    assert function["profiledAt"] == {"t": 9, "n": 2}
    assert max(step["calls"] for step in function["steps"]) == 9
    page = show()
    page.click("#unfold")
    assert texts(page, ".box.heading:has(b:text-is('if n != 2')) .time") == ["not run"]
    assert texts(page, ".box.heading:has(b:text-is('if n == 2')) .time") != ["not run"]


@pytest.mark.parametrize(
    "flags",
    [["--offload", "onednn"], ["--target", "cuda", "--offload", "none"], ["--target", "cuda"]],
    ids=["onednn", "cuda", "cublas"],
)
def test_each_kernel_belongs_to_the_step_that_launches_it(flags):
    make_page(models.conv_net(), *flags)
    kernels = iter(json.loads(succeed("inspect", "model.supple", "--json"))["kernels"])
    for step in data_of()["functions"][0]["steps"]:
        assert bool(step["kernels"]) == (step["kind"] == "work" and step["detail"] != "")
        for name, kernel in zip(step["kernels"], kernels, strict=False):
            assert (name, ", ".join(step["origins"])) == (kernel["name"], kernel["origin"])
    assert list(kernels) == []


def test_a_module_shows_each_function_and_opens_on_the_profiled_one(show):
    Path("a.onnx").write_bytes(models.mlp())
    Path("b.onnx").write_bytes(models.lookup())
    succeed("compile", "score=a.onnx", "look=b.onnx", "-o", "m.supple")
    succeed("run", "m.supple", "--function", "look", "--random", "-o", "o.npz", "--trace", "t.json")
    inspect = ["inspect", "m.supple", "--html", "-o", "page.html", "--profile-from", "t.json"]
    succeed(*inspect)
    page = show()
    assert texts(page, ".box.input b") == ["pixels", "ids"]
    assert len(texts(page, ".box .time")) == len(texts(page, ".box.work")) > 0
    page.select_option("#functions", label="score")
    assert (texts(page, ".box.input b"), texts(page, ".box .time")) == (["x"], [])
    assert 'a trace of function "look"' in error_of(*inspect, "--function", "score")


def test_a_trace_of_anything_else_is_refused(deep):
    Path("model.onnx").write_bytes(models.mlp())
    inspect = ["inspect", "model.onnx", "--html", "-o", "page.html", "--profile-from"]
    assert "trace of another model" in error_of(*inspect, deep / "trace.json")
    succeed("run", "model.onnx", "--random", "-o", "out.npz", "--trace", "own.json")
    assert "compiled differently" in error_of(*inspect, "own.json", "--disable-pass", "fuse")
    own = Path("own.json").read_text()
    for text in ["", "[]", '{"traceEvents": []}', own[:-9], own.replace('"index":', '"index":7')]:
        Path("bad.json").write_text(text)
        assert '"bad.json": it is not a trace' in error_of(*inspect, "bad.json")
    assert "missing.json" in error_of(*inspect, "missing.json")
    assert "replace the trace" in error_of(*inspect[:4], "own.json", "--profile-from", "own.json")
    assert "requires --html" in error_of("inspect", "model.onnx", "--profile", status=2)
    assert "requires --profile" in error_of(*inspect[:5], "--inputs", "in.npz", status=2)
    assert not Path("page.html").exists()


@pytest.mark.parametrize(
    ("content", "flags", "settings"),
    [
        (models.conv_net(), [], [{"n": 1, "h": 33, "w": 70}, {"n": 7, "h": 200, "w": 9}]),
        (models.lstm("bidirectional"), ["--buckets", "n=2"], [{"t": 5, "n": 2}, {"t": 90, "n": 3}]),
    ],
    ids=["conv", "lstm"],
)
def test_the_sliders_redraw_the_true_plan(show, content, flags, settings):
    make_page(content, *flags)
    page = show()
    assert sorted(texts(page, "#sliders label")) == sorted(settings[0])
    for sizes in settings:
        for name, size in sizes.items():
            page.fill(f"#sliders [aria-label={name}]", str(size))
        given = [flag for name, size in sizes.items() for flag in ("--size", f"{name}={size}")]
        arena = json.loads(succeed("inspect", "model.supple", "--json", *given))["arena_peak"]
        assert page.get_attribute("#totals", "data-arena") == str(arena["bytes"])
        places = []
        for box in page.locator("#chart rect").all():
            box.focus()
            found = re.search(r"(\d+) bytes at offset (\d+)", page.text_content("#buffer"))
            size, offset = map(int, found.groups())
            x, y, width = (float(box.get_attribute(name)) for name in ("x", "y", "width"))
            assert y == pytest.approx(216 - 206 * (offset + size) / arena["bytes"], abs=0.01)
            places.append((x, x + width - 0.01, offset, offset + size))
        assert len(places) >= 2
        for a, b in itertools.combinations(places, 2):
            assert a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2]
    page.locator("#chart rect").first.dispatch_event("click")
    assert len(texts(page, ".box.chosen")) == 1
    page.click("#unfold")
    blocks = texts(page, ".box.block b")
    assert any(block.startswith("loop of") for block in blocks) == ("t" in settings[0])


NAMES = {
    "script": b"</script><script>window.attacked = 1</script>",
    "image": b'\'"><img src=x onerror="window.attacked = 1">',
    "escapes": '<!--<script> a\\N \\" ]]> &lt; $& ${x} <i>é, 字 "data goes here"'.encode(),
    "bytes": b"\x01\xef\xbf\xbf\xff\xc3 __proto__",
}


@pytest.mark.parametrize("raw", NAMES.values(), ids=NAMES)
def test_names_stay_text(show, raw):
    stand_in = "@".ljust(len(raw), "#")
    content = models.parse(
        "(float[n,64] x) => (float[n,64] y)", "a = Exp(x)  y = MatMul(a, w)", w=(64, 64)
    )
    model = onnx.load_from_string(models.renamed(content, {"x": stand_in}))
    model.graph.node[0].name = stand_in
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = stand_in
    file = "<img src=x onerror='window.attacked = 1'>.onnx"
    Path(file).write_bytes(model.SerializeToString().replace(stand_in.encode(), raw))
    succeed("run", file, "--random", "-o", "out.npz", "--trace", "t.json")
    succeed("inspect", file, "--html", "-o", "page.html", "--profile-from", "t.json")

    name = raw.decode(errors="replace")
    page = show()
    page.fill("#search", name[-9:])
    page.click("#next")
    page.click(".box.work >> nth=0")
    page.locator("#chart rect").first.dispatch_event("mouseenter")
    assert page.title() == file
    assert texts(page, "#sliders label") == texts(page, ".box.input b") == [name]
    for panel in ["#details", "#remarks", "#times", "#buffer"]:
        assert name in page.text_content(panel)
    assert not page.evaluate("'attacked' in window")
    assert (len(texts(page, "script")), texts(page, "img, i, a")) == (2, [])


def test_names_may_be_of_any_length(show):
    Path("model.onnx").write_bytes(
        models.renamed(models.mlp(), {"x": "x" * 50000, "a": "a." * 9999})
    )
    Path("page.html").write_text(succeed("inspect", "--html", "model.onnx"))
    page = show()
    assert len(texts(page, ".box")) == 5
    assert are_in_sight(page, ".box")


def test_a_model_without_kernels_has_a_page(show):
    make_page(models.identity("float"))
    assert texts(show(), ":is(.input, .output) b") == ["x", "y"]


def test_what_keeps_it_from_being_made_is_named():
    Path("model.onnx").write_bytes(models.mlp())
    old = ROOT / "tests/fixtures/format1/model.supple"
    assert "compile the model again" in error_of("inspect", old, "--html", "page.html")
    assert "place of a model" in error_of("inspect", "--html", old, "model.onnx", status=2)
    assert sorted(Path().iterdir()) == [Path("model.onnx")]
