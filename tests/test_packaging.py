"""What gets installed, and what gets imported."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.servers import serving

ROOT = Path(__file__).parents[1]


def test_the_http_process_loads_no_torch():
    code = "import sys, counterpoint.api.server, counterpoint.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_wheel_serves_its_built_in_objectives_outside_the_checkout(tmp_path, tiny_model):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")]
    subprocess.run(install, check=True, capture_output=True)
    (site / "counterpoint/prompts/marker.yaml").write_text(json.dumps({"expert": "a", "adversary": "b"}))
    env = {"PYTHONPATH": str(site), "HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": ""}
    with serving(tiny_model("llama"), "--kernels", "reference", env=env, cwd=tmp_path) as server:
        body = {
            "messages": [{"role": "user", "content": "Hi"}],
            "preference": {"humor": 1, "marker": 1},
            "max_tokens": 2,
        }
        assert server.http.post("/v1/chat/completions", json=body).json()["steering"]["contexts"] == 4
    one_kernel = (
        "import torch, counterpoint.kernels.cpu.backend as b; b.CpuKernels(None).log_normalizers(torch.ones(1, 9))"
    )
    subprocess.run([sys.executable, "-c", one_kernel], env=os.environ | env, cwd=tmp_path, check=True)
    assert list((tmp_path / "home").rglob("*.nbc")), "kernels are cached under HOME"
    assert not list(site.rglob("*.nbc")), "and not beside the code, which may be read-only"
