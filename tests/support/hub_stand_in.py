"""As much of the Hugging Face Hub as its real client needs to upload and download one repository."""

import base64
import hashlib
import json
import re
from urllib.parse import unquote

from support.servers import StandIn

REPO = "owner/results"


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class HubStandIn(StandIn):
    def __init__(self):
        super().__init__()
        self.files, self.commits, self.private = {}, 0, None
        # Called as a commit arrives. Whatever it returns that is true is the answer, and nothing is committed.
        self.on_commit = lambda: None

    @property
    def sha(self):
        return hashlib.sha1(b"%d" % self.commits).hexdigest()

    def respond(self, method, path, body, headers):
        # It serves as a model or as a data set.
        path = re.sub("/(datasets|models)/", "/", unquote(path.partition("?")[0]), count=1)
        action = path.removeprefix(f"/api/{REPO}").strip("/").partition("/")[0]
        if path == "/api/repos/create":
            if self.private is None:
                self.private = json.loads(body).get("visibility") == "private" or bool(json.loads(body).get("private"))
            return 200, {"url": f"{self.url}/datasets/{REPO}"}
        if path == "/api/validate-yaml":
            return 200, {"errors": [], "warnings": []}
        if action in ("", "revision"):
            siblings = [{"rfilename": name} for name in self.files]
            return 200, {"id": REPO, "sha": self.sha, "private": self.private, "siblings": siblings}
        if action == "tree":
            entries = self.files.items()
            return 200, [{"type": "file", "path": name, "size": len(x), "oid": _blob_id(x)} for name, x in entries]
        if action == "preupload":
            asked = json.loads(body)["files"]
            return 200, {
                "files": [{"path": one["path"], "uploadMode": "regular", "shouldIgnore": False} for one in asked]
            }
        if action == "commit":
            return self.on_commit() or self._commit(body)
        if path.startswith(f"/{REPO}/resolve/") and (name := path.split("/", 5)[5]) in self.files:
            return 200, self.files[name], {"X-Repo-Commit": self.sha, "ETag": f'"{_blob_id(self.files[name])}"'}
        return 404, {"error": "not found"}, {"X-Error-Code": "EntryNotFound" if REPO in path else "RepoNotFound"}

    def _commit(self, body):
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                self.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del self.files[line["value"]["path"]]
        self.commits += 1
        return 200, {"commitUrl": f"{self.url}/datasets/{REPO}/commit/{self.sha}", "commitOid": self.sha}
