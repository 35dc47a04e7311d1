"""A fake Ansible Galaxy on loopback, with the parts of the API that ansible-galaxy uses to install content."""

import hashlib
import http.server
import io
import json
import tarfile
import threading
from urllib.parse import parse_qs, urlsplit


def archive(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def role_files(word):
    """Returns a role that prints `word`, so that a test can tell which copy has run."""
    return {"tasks/main.yml": f"- debug: {{msg: {word}}}", "meta/main.yml": "dependencies: []"}


def collection_files(version, word):
    """Returns the collection team.tools, whose filter `origin` returns `word`."""
    plugin = {
        "plugins/filter/origin.py": f"class FilterModule:\n    def filters(self):\n        return {{'origin': lambda _: {word!r}}}\n"
    }
    listed = [
        {"name": name, "ftype": "file", "chksum_sha256": hashlib.sha256(text.encode()).hexdigest()}
        for name, text in plugin.items()
    ]
    index = json.dumps({"files": listed})
    about = {"namespace": "team", "name": "tools", "version": version, "dependencies": {}}
    of_index = {"name": "FILES.json", "chksum_sha256": hashlib.sha256(index.encode()).hexdigest()}
    return plugin | {
        "FILES.json": index,
        "MANIFEST.json": json.dumps({"collection_info": about, "file_manifest_file": of_index}),
    }


class GalaxyServer:
    """Serves the role team.greeter and the collection team.tools, at 1.0.0 and at any version given to `publish`."""

    def __init__(self, host="127.0.0.1", port=0):
        self.downloads, answer = [], self._answer

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                found = answer(urlsplit(self.path))
                self.send_response(404 if found is None else 200)
                self.end_headers()
                self.wfile.write(found if isinstance(found, bytes) else json.dumps(found or {}).encode())

        self._server = http.server.ThreadingHTTPServer((host, port), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url, self.close = f"http://{host}:{self._server.server_port}", self._server.shutdown
        self._files, self._versions = {}, []
        self.publish("1.0.0", "downloaded")

    def publish(self, version, word):
        role = archive({f"greeter/{name}": text for name, text in role_files(f"{word} role").items()})
        self._files[f"/greeter-{version}.tar.gz"] = role
        self._files[f"/team-tools-{version}.tar.gz"] = archive(collection_files(version, f"{word} filter"))
        self._versions = sorted({*self._versions, version})

    def _answer(self, address):
        path = address.path.rstrip("/")
        if path in self._files:
            self.downloads.append(path)
            return self._files[path]
        is_known = parse_qs(address.query).get("name") == ["greeter"]
        tools = "/api/v3/collections/team/tools"
        roles = [{"name": one, "download_url": f"{self.url}/greeter-{one}.tar.gz"} for one in self._versions]
        answers = {
            "/api": {"available_versions": {"v1": "v1/", "v3": "v3/"}},
            "/api/v1/roles": {"results": [{"id": 1, "github_user": "team", "github_repo": "greeter"}] * is_known},
            "/api/v1/roles/1/versions": {"results": roles},
            tools: {"created_at": "2026-01-01", "updated_at": "2026-01-01"},
            f"{tools}/versions": {"data": [{"version": one} for one in self._versions], "links": {"next": None}},
        }
        for version in self._versions:
            file = f"/team-tools-{version}.tar.gz"
            answers[f"{tools}/versions/{version}"] = {
                "namespace": {"name": "team"},
                "collection": {"name": "tools"},
                "version": version,
                "href": f"{tools}/versions/{version}/",
                "download_url": self.url + file,
                "artifact": {"sha256": hashlib.sha256(self._files[file]).hexdigest()},
                "metadata": {"dependencies": {}},
            }
        return answers.get(path)
