import hashlib
import os
import random
import socket
import stat
import tarfile
import threading
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import urllib3

from ovlib.cohorts import download
from ovlib.errors import Unavailable

FILES = {"ebhi/Low-grade IN/a.png": b"first" * 1000, "raters/b.rda": b"second"}


@pytest.fixture
def mirror_directory(tmp_path, monkeypatch, empty_cache):
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(download, "checksums", lambda: digests)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OVLIB_MIRROR", raising=False)
    for name, content in FILES.items():
        (tmp_path / "mirror" / name).parent.mkdir(parents=True)
        (tmp_path / "mirror" / name).write_bytes(content)
    return tmp_path / "mirror"


@pytest.fixture
def server(mirror_directory):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests.append((self.command, self.path))

        def do_GET(self):
            if not (responses := server.queued_responses.get(self.path)):
                return super().do_GET()
            status, headers = responses.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mirror_directory))
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    server.queued_responses = {}  # by path: (status, headers) to send with no body before serving the file
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def retry_delays(server, monkeypatch):
    """Use `server` as the mirror, and record urllib3's delays instead of sleeping."""
    delays = []
    monkeypatch.setenv("OVLIB_MIRROR", server.url)
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=delays.append, time=lambda: 0))
    return delays


@pytest.mark.parametrize(
    ("responses", "expected_delays"),
    [
        ([(429, {"Retry-After": "3"})] * 2, [3, 3]),
        ([(503, {"Retry-After": formatdate(45, usegmt=True)})], [45]),
        ([(429, {}), (502, {}), (503, {"Retry-After": "soon"})], [2, 4]),
        ([(200, {"Content-Length": "6"})], []),  # the connection closes before the body
    ],
)
def test_fetch_retries_transient_failures(server, retry_delays, responses, expected_delays):
    server.queued_responses["/raters/b.rda"] = list(responses)
    assert [path.read_bytes() for path in download.fetch(list(FILES), "toy")] == list(FILES.values())
    assert retry_delays == expected_delays


@pytest.mark.parametrize(
    ("response", "request_count", "message"),
    [
        ((429, {"Retry-After": "1"}), 7, "429"),
        ((503, {"Retry-After": "3600"}), 1, "503 with Retry-After: 3600"),
        ((404, {}), 1, "404"),
    ],
)
def test_fetch_bounds_retries_and_resumes(server, retry_delays, response, request_count, message):
    server.queued_responses["/raters/b.rda"] = [response] * 100
    with pytest.raises(Unavailable, match=f"b.rda: .*{message}"):
        download.fetch(list(FILES), "toy")
    assert server.requests.count(("GET", "/raters/b.rda")) == request_count
    assert len(retry_delays) == request_count - 1

    server.queued_responses.clear()
    server.requests.clear()
    assert [path.read_bytes() for path in download.fetch(list(FILES), "toy")] == list(FILES.values())
    assert [path for method, path in server.requests if method == "GET"] == ["/raters/b.rda"]


@pytest.mark.parametrize(("umask", "expected_modes"), [(0o022, [0o644, 0o755]), (0o027, [0o640, 0o750])])
def test_fetch_applies_umask_to_downloads(server, monkeypatch, umask, expected_modes):
    monkeypatch.setenv("OVLIB_MIRROR", server.url)
    previous_umask = os.umask(umask)
    try:
        (path,) = download.fetch(["raters/b.rda"], "toy")
    finally:
        os.umask(previous_umask)
    assert [stat.S_IMODE(item.stat().st_mode) for item in (path, path.parent)] == expected_modes


def test_fetch_caches_downloads_and_replaces_corrupt_copies(server, monkeypatch, empty_cache):
    monkeypatch.setenv("OVLIB_MIRROR", server.url + "/")
    paths = download.fetch(list(FILES), "toy")
    assert [path.read_bytes() for path in paths] == list(FILES.values())
    assert all(empty_cache in path.parents for path in paths)

    server.requests.clear()
    assert download.fetch(list(FILES), "toy") == paths
    assert server.requests == []

    paths[1].write_bytes(b"corrupt")
    assert download.fetch(list(FILES), "toy")[1].read_bytes() == b"second"
    assert [path for method, path in server.requests if method == "GET"] == ["/raters/b.rda"]


def test_fetch_uses_public_url_without_mirror(server, mirror_directory, monkeypatch):
    monkeypatch.setattr(download, "PUBLIC_BASE_URL", server.url)
    published = mirror_directory / "heike/ggpcp/9a0d2f4f466a9589b41d0d2f3a8e6a5b5a1d29c3/data/b.rda"
    published.parent.mkdir(parents=True)
    (mirror_directory / "raters/b.rda").rename(published)
    assert download.fetch(["raters/b.rda"], "toy")[0].read_bytes() == b"second"


def test_fetch_reads_directory_mirror_in_place(mirror_directory, monkeypatch):
    monkeypatch.setenv("OVLIB_MIRROR", str(mirror_directory))
    assert download.fetch(list(FILES), "toy") == [mirror_directory / name for name in FILES]
    (mirror_directory / "raters/b.rda").unlink()
    with pytest.raises(Unavailable, match="b.rda is missing"):
        download.fetch(list(FILES), "toy")


@pytest.mark.parametrize("by_url", [False, True])
def test_fetch_rejects_wrong_checksum(server, mirror_directory, monkeypatch, empty_cache, by_url):
    monkeypatch.setenv("OVLIB_MIRROR", server.url if by_url else str(mirror_directory))
    (mirror_directory / "raters/b.rda").write_bytes(b"other!")
    with pytest.raises(Unavailable, match="wrong checksum"):
        download.fetch(["raters/b.rda"], "toy")
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("network", ["connection refused", "read timeout", "DNS timeout"])
def test_fetch_raises_unavailable_without_network(mirror_directory, monkeypatch, network):
    monkeypatch.setattr(download, "CONNECT_TIMEOUT_SECONDS", 0.2)
    is_finished = threading.Event()

    def block_resolution(*_, **__):
        is_finished.wait()
        raise socket.gaierror

    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        monkeypatch.setattr(download, "PUBLIC_BASE_URL", f"http://127.0.0.1:{server_socket.getsockname()[1]}")
        if network == "read timeout":
            server_socket.listen()
        if network == "DNS timeout":
            monkeypatch.setattr(socket, "getaddrinfo", block_resolution)
        with pytest.raises(Unavailable, match="toy cannot be downloaded.*OVLIB_MIRROR"):
            download.fetch(list(FILES), "toy")
        is_finished.set()


def test_get_public_url_is_unique_and_quoted():
    urls = {download.get_public_url(name) for name in download.checksums()}
    assert len(urls) == 2228 + 1693 + 692 + 4
    assert not any(" " in url for url in urls)
    assert download.get_public_url("slides/CMU-1-Small-Region.svs").endswith("/data/cmu_small_region.svs")


ARCHIVED = {f"breakhis/data/{n}.png": random.Random(n).randbytes(50_000) for n in range(8)}


@pytest.fixture
def archive_path(server, mirror_directory, monkeypatch):
    """Serve `ARCHIVED` as GitHub does, as single files and as one archive, whose path is returned."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in ARCHIVED.items()}
    monkeypatch.setattr(download, "checksums", lambda: digests)
    monkeypatch.setattr(download, "PUBLIC_BASE_URL", server.url)
    monkeypatch.setattr(download, "ARCHIVE_BASE_URL", server.url)
    tree = mirror_directory / download.SOURCES["breakhis/"]
    (tree / "data").mkdir(parents=True)
    (tree / "README.md").write_text("not part of the cohort")
    for name, content in ARCHIVED.items():
        (tree / name.removeprefix("breakhis/")).write_bytes(content)
    path = tree.parent / "tar.gz" / tree.name
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as archive:
        archive.add(tree, f"breakhis-400x-{tree.name}")
    return path


def fetch_archived(server):
    """Fetch and check `ARCHIVED`, and return the last component of each GET request."""
    server.requests.clear()
    paths = download.fetch(list(ARCHIVED), "toy", as_archive=True)
    assert [path.read_bytes() for path in paths] == list(ARCHIVED.values())
    assert {path for path in paths[0].parent.parent.rglob("*") if path.is_file()} == set(paths)
    return sorted(path.rpartition("/")[2] for command, path in server.requests if command == "GET")


def test_fetch_takes_large_cohort_from_one_archive(server, archive_path):
    assert fetch_archived(server) == [archive_path.name]
    assert fetch_archived(server) == []


def test_fetch_keeps_files_of_truncated_archive_and_requests_the_rest(server, archive_path):
    archive_path.write_bytes(archive_path.read_bytes()[:330_000])
    assert fetch_archived(server) == ["6.png", "7.png", archive_path.name]


def test_fetch_resumes_mostly_complete_cohort_without_archive(server, archive_path):
    download.fetch(list(ARCHIVED)[:6], "toy")
    assert fetch_archived(server) == ["6.png", "7.png"]


def test_fetch_refuses_archive_member_with_wrong_checksum(server, archive_path):
    download.checksums()["breakhis/data/3.png"] = "0" * 64
    with pytest.raises(Unavailable, match="3.png: the file has the wrong checksum"):
        fetch_archived(server)
