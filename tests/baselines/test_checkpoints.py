import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ovlib.baselines.checkpoints import find_checkpoint
from ovlib.errors import Unavailable

hub = pytest.importorskip("huggingface_hub", reason="needs the deep extra")


@pytest.mark.parametrize(
    ("status", "error_code", "message"),
    [
        (401, "GatedRepo", "is gated: request access .* `hf auth login`"),
        (404, "RepoNotFound", "Check the spelling"),
        (404, "EntryNotFound", "has no config.json"),
        (403, "", "Check the spelling"),
    ],
)
def test_find_checkpoint_distinguishes_http_errors_from_connection_errors(
    status, error_code, message, tmp_path, monkeypatch
):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", error_code)
            self.end_headers()

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(
            hub, "hf_hub_url", lambda *_: f"http://127.0.0.1:{server.server_port}/config.json"
        )
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(Unavailable, match=message) as error:
            find_checkpoint("lab/model")
    assert "connection" not in str(error.value)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "dinov2", "auto_map": {"AutoModel": "custom.Model"}}, "custom code"),
        ({"model_type": "bert"}, "preprocessor_config.json"),
        ([1], "not a JSON object"),
    ],
)
def test_find_checkpoint_rejects_model_before_downloading_weights(config, message, tmp_path, monkeypatch):
    requested = []

    def download_snapshot(name, allow_patterns, local_files_only=False):
        if local_files_only:
            raise FileNotFoundError(name)
        requested.extend(allow_patterns)
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    monkeypatch.setattr(hub, "get_hf_file_metadata", lambda url, timeout: None)
    monkeypatch.setattr(hub, "snapshot_download", download_snapshot)
    with pytest.raises(Unavailable, match=message):
        find_checkpoint("lab/model")
    assert requested == ["config.json", "preprocessor_config.json"]
