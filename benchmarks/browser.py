"""Runs the snippet of docs/deployment.md in Chromium, against ONNX Runtime in Python.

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
from PIL import Image

from jaxdepth.data.sources.synthetic import Synthetic
from jaxdepth.formats.images import resize_image

PAGE = """<script type="importmap">
{"imports": {"onnxruntime-web": "./ort/ort.wasm.min.mjs"}}</script>
<img src="photo.png"><script type="module">
import { depthOf } from "./snippet.js";
await document.images[0].decode();
fetch("/", {method: "POST", body: JSON.stringify([...await depthOf(document.images[0])])});
</script>"""
answers: Queue[list[float]] = Queue()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))


def main(file: str) -> None:
    image = resize_image(Synthetic().labelled("test")[0].image, (240, 320))
    manual = (Path(__file__).parents[1] / "docs/deployment.md").read_text()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        Path(name, "index.html").write_text(PAGE)
        Path(name, "snippet.js").write_text(re.findall(r"```js\n(.*?)```", manual, re.S)[0])
        Path(name, "ort").symlink_to(Path("node_modules/onnxruntime-web/dist").resolve(True))
        Image.fromarray(image).save(Path(name, "photo.png"))
        shutil.copy(file, Path(name, "depth.onnx"))
        handler = functools.partial(Handler, directory=name)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
        flags += ["--no-first-run", "--disable-sync", f"--user-data-dir={name}/profile"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        words = ["chromium", *flags, f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as browser:
            try:
                found = np.array(answers.get(timeout=90))
            finally:
                browser.terminate()
    feed = {"image": image[None] / np.float32(255)}
    errors = np.abs(found / onnxruntime.InferenceSession(file).run(["depth"], feed)[0].ravel() - 1)
    print(
        f"The browser differs by {errors.max():.0e} at worst, and {errors.mean():.0e} on average."
    )


if __name__ == "__main__":
    main(sys.argv[1])
