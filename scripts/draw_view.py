"""Make docs/view.png again. It needs Chromium on PATH.

usage: python scripts/draw_view.py
"""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import egopt

MODEL = """<ir_version: 10, opset_import: ["" : 20]>
layer (float[N,256] x, float[256,512] w, float[512] b) => (float[N,512] y)
<float half = {0.5}, float one = {1.0}, float root2 = {1.4142135}> {
    product = MatMul(x, w)
    sum = Add(product, b)
    scaled = Div(sum, root2)
    erf = Erf(scaled)
    gate = Add(erf, one)
    gated = Mul(sum, gate)
    y = Mul(gated, half)
}"""


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        source, target = Path(folder, "layer.onnxtxt"), Path(folder, "layer.html")
        source.write_text(MODEL)
        egopt.optimize(source).view(target)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1120, "height": 700}, device_scale_factor=1.5)
        page.goto(target.as_uri())
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    picture.save(Path(__file__).parent.parent / "docs" / "view.png", optimize=True)


if __name__ == "__main__":
    main()
