"""Run the snippet of docs/deployment.md in Chromium, and compare it with ONNX Runtime in Python.

Run: npm install onnxruntime-web && python benchmarks/browser.py depth.onnx
The file must have --size 240x320.
"""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from queue import Queue

import numpy as np
import onnxruntime
from jaxtyping import Float, UInt8
from PIL import Image

import jaxdepth
from jaxdepth.formats.images import resize_image

MANUAL = Path(__file__).parents[1] / "docs/deployment.md"
PAGE = """<script type="importmap">
{"imports": {"onnxruntime-web": "./ort/ort.wasm.min.mjs"}}</script>
<img src="photo.png"><script type="module">
import { depthOf } from "./snippet.js";
await document.images[0].decode();
fetch("/", {method: "POST", body: JSON.stringify([...await depthOf(document.images[0])])});
</script>"""
CHROMIUM = (
    "chromium",
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
)
posted: Queue[list[float]] = Queue()


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serve the page, and take the depth that it posts."""

    def do_POST(self) -> None:
        posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))


def write_site(folder: Path, model: str, image: UInt8[np.ndarray, "h w 3"]) -> None:
    """Write the page, and all that it loads."""
    snippets = re.findall(r"```js\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (folder / "index.html").write_text(PAGE)
    (folder / "snippet.js").write_text(snippets[0])
    (folder / "ort").symlink_to(Path("node_modules/onnxruntime-web/dist").resolve(strict=True))
    Image.fromarray(image).save(folder / "photo.png")
    shutil.copy(model, folder / "depth.onnx")


def depth_from_browser(site: Path) -> Float[np.ndarray, " pixels"]:
    """Serve the site on the loopback address, open it, and return the depth that it computes."""
    handler = functools.partial(Handler, directory=site)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    command = [*CHROMIUM, f"--user-data-dir={site}/profile"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command.append(f"http://127.0.0.1:{server.server_port}/")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
        try:
            return np.array(posted.get(timeout=90))
        finally:
            browser.terminate()


def main(model: str) -> None:
    image = resize_image(jaxdepth.examples("synthetic", "test")[0]["image"], (240, 320))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_site(Path(folder), model, image)
        depth = depth_from_browser(Path(folder))
    inputs = {"image": image[None] / np.float32(255)}
    (expected,) = onnxruntime.InferenceSession(model).run(["depth"], inputs)
    errors = np.abs(depth / expected.ravel() - 1)
    print(
        f"The browser differs by {errors.max():.0e} at worst, and {errors.mean():.0e} on average."
    )


if __name__ == "__main__":
    main(sys.argv[1])
