import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from runs import SAMPLE, molmill_fails, molmill_ok

from molmill import MolmillError
from molmill.inputs.downloads import Download, fetch


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mirror on loopback. It serves `folder` and lists its `requests`."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            httpd.requests.append(self.path)

    (tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as httpd:
        httpd.folder, httpd.requests = tmp_path / "served", []
        monkeypatch.setenv("MOLMILL_MIRROR", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setenv("MOLMILL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def described(content, **options):
    return Download("set.xyz", ("unused/set.zip",), "sha256:" + hashlib.sha256(content).hexdigest(), **options)


def test_a_download_is_cached_and_a_damaged_copy_replaced(server):
    (server.folder / "set.xyz").write_bytes(b"molecules")
    path = fetch(described(b"molecules"))
    assert fetch(described(b"molecules")) == path and server.requests == ["/set.xyz"]
    path.write_bytes(b"molecu")
    assert fetch(described(b"molecules")).read_bytes() == b"molecules"


def test_a_zipped_file_is_checked_after_unpacking(server):
    with zipfile.ZipFile(server.folder / "set.zip", "w") as archive:
        archive.writestr("folder/set.xyz", "molecules")
    assert fetch(described(b"molecules", zipped=True)).read_bytes() == b"molecules"
    with pytest.raises(MolmillError, match="wrong checksum"):
        fetch(described(b"others", zipped=True))


def test_a_wrong_checksum_leaves_nothing_in_the_cache(server, tmp_path):
    (server.folder / "dsgdb9nsd.xyz.tar.bz2").write_bytes(b"an error page")
    assert "wrong checksum" in molmill_fails("fetch", "qm9")
    assert not list((tmp_path / "cache").iterdir())


def test_without_a_server_the_message_says_where_to_get_the_file(server, tmp_path):
    assert "Would download" in molmill_ok("run", "qm9-charges", "--dry-run", cwd=tmp_path) and not server.requests
    server.shutdown()
    server.server_close()
    output = molmill_fails("run", "qm9-charges", cwd=tmp_path)
    assert "figshare.com/files/3195389" in output and "--data" in output and not (tmp_path / "results").exists()
    output = molmill_fails("run", "qm9-properties", "--data", SAMPLE, cwd=tmp_path)
    assert "uncharacterized.txt" in output and "beside the file of structures" in output and "--data" not in output


def test_fetch_qm7b_accepts_the_original_file(server, data):
    with zipfile.ZipFile(server.folder / "gdb7-13.zip", "w") as archive:
        archive.write(data / "qm7b/dsgdb7njp.xyz", "dsgdb7njp.xyz")
    assert molmill_ok("fetch", "qm7b").strip().endswith("cache/dsgdb7njp.xyz")
