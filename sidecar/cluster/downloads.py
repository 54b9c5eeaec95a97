"""Download bundles from a cluster's store, through the API server's proxy.

The proxy strips credentials. So we make up a secret access token, and create a Ticket object under its hash, which the
API server accepts only with our true identity in it. The store honours the token for a few minutes, with that
identity's rights.
"""

import contextlib
import hashlib
import json
import secrets
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from sidecar.capture.collect import bundle_index
from sidecar.capture.collect.selection import Selection
from sidecar.capture.targets.pod import names
from sidecar.cluster.kubectl import Document, Kubectl
from sidecar.core import input_limits
from sidecar.core.bundle import folder as bundles
from sidecar.core.bundle import manifest as manifests
from sidecar.core.bundle import packing
from sidecar.core.errors import SidecarError
from sidecar.core.kit import choose
from sidecar.protocol import layout
from sidecar.report.model.summary import Summary
from sidecar.report.model.trimming import trimmed

if TYPE_CHECKING:
    from sidecar.report.analysis.result import Analysis

T = TypeVar("T")
# These may differ at the next call. The last two are GKE's.
PASSING = (
    *("accessKeyId", "authentication.kubernetes.io/credential-id"),
    *("iam.gke.io/user-assertion", "user-assertion.cloud.google.com"),
)
WHO_AM_I = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


class Store:
    def __init__(self, kubectl: Kubectl, home: str) -> None:
        self._kubectl, self._home = kubectl, home
        self._secret, self._issued = "", 0.0
        self._proxy = f"/api/v1/namespaces/{home}/services/https:{names.STORE}:443/proxy/v1"
        self._remedy = f"Check that the chart runs in the namespace {home}, or give --store-namespace."
        self._if_forbidden = (
            f"Ask the cluster's administrator for the right to get pods there, and to be among the store.readers of "
            f"the chart in {home}."
        )

    def entries(self, wanted: Selection) -> list["Stored"]:
        found = _decoded(self.read("list", msgspec.to_builtins(wanted)), _Listing).bundles
        for entry in found:
            entry.__dict__["store"] = self
        return found

    def read(self, route: str, asked: Document) -> bytes:
        body = asked | {"ticket": self._access_token()}
        # A failure, as when the store has restarted, makes the next call take a new token.
        secret, self._secret = self._secret, ""
        answer = self._post(f"{self._proxy}/{route}", body)
        self._secret = secret
        return answer

    def change(self, action: str, entry: "Stored") -> None:
        """The action is pin, unpin or delete."""
        body = {"ticket": self._access_token(), "namespace": entry.namespace, "id": entry.id}
        right = f"This takes the right to delete pods in {entry.namespace}."
        self._kubectl.output(
            "create",
            "--raw",
            f"{self._proxy}/{action}",
            "-f",
            "-",
            body=body,
            remedy="A conflict means that the bundle is pinned, or that no more can be.",
            if_forbidden=right,
        )

    def download(self, entry: "Stored", out: Path) -> Path:
        if entry.is_expired:
            remedy = "`sidecar history` still shows it. Raise the chart's store.limits to keep files longer."
            raise SidecarError(f"The files of {entry.id} have expired, and only its summary is left.", remedy)
        body = {"ticket": self._access_token(), "namespace": entry.namespace, "id": entry.id}
        with self._kubectl.start("create", "--raw", f"{self._proxy}/get", "-f", "-") as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(json.dumps(body).encode())
            process.stdin.close()
            try:
                found = packing.unpack(process.stdout, out)
            except SidecarError as error:
                process.stdout.close()
                said = process.stderr.read().decode(errors="replace").strip()
                raise SidecarError(f"{error.problem} {said}", error.remedy) from error
        if found != [out / entry.id]:
            raise SidecarError(f"What the store keeps as {entry.id} is not that bundle.", "Record it again.")
        return found[0]

    def _post(self, route: str, body: object) -> bytes:
        words = ("create", "--raw", route, "-f", "-")
        return self._kubectl.output(*words, body=body, remedy=self._remedy, if_forbidden=self._if_forbidden)

    def _access_token(self) -> str:
        if not self._secret or time.monotonic() - self._issued > names.TICKET_LIFE_S / 2:
            reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            identity = self._kubectl.ask("create", "--raw", reviews, "-f", "-", body=WHO_AM_I)["status"]["userInfo"]
            for key in PASSING:
                identity.get("extra", {}).pop(key, None)
            secret = secrets.token_hex(32)
            ticket = {"apiVersion": f"{names.TICKET_GROUP}/v1", "kind": "Ticket", "spec": identity}
            ticket["metadata"] = {"name": hashlib.sha256(secret.encode()).hexdigest()}
            tickets = f"/apis/{names.TICKET_GROUP}/v1/namespaces/{self._home}/tickets"
            self._post(tickets, ticket)
            self._secret, self._issued = secret, time.monotonic()
        return self._secret


class Stored(bundle_index.Entry, kw_only=True, dict=True):
    namespace: str
    is_expired: bool = False  # Only its summary is left.
    is_pinned: bool = False

    def summary(self) -> Summary:
        try:
            packed = self.__dict__["store"].read("summary", {"namespace": self.namespace, "id": self.id})
        except SidecarError:
            if self.is_expired:
                raise SidecarError(f"The store has no summary of {self.id}.", "Choose another capture.") from None
            with self.opened() as bundle:  # No worker has had it yet.
                return analysed(bundle, manifests.read(bundle)).summary
        return _decoded(zlib.decompressobj(wbits=31).decompress(packed, input_limits.BUNDLE_DATA.most), Summary)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="sidecar-") as folder:
            yield self.__dict__["store"].download(self, Path(folder))


class _Listing(msgspec.Struct):
    bundles: list[Stored]


def _decoded(answer: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except ValueError as error:
        raise SidecarError(
            f"The store's answer is not understood: {error}.", "Try again, or upgrade sidecar."
        ) from None


def analysed(bundle: Path, manifest: manifests.Manifest) -> "Analysis":
    """It is analysed again if a profiler is at hand, and in any case if it came raw."""
    from sidecar.report.analysis.opening import Opener
    from sidecar.report.analysis.result import Analysis

    analysis = Analysis(bundle_index.summary_in(bundle, manifest))
    needs_no_tool = any(file.name.endswith(layout.RECORDING_SUFFIX) for file in manifest.files)
    tools = choose.usable(choose.on_host("nsys") + choose.in_cache("nsys"))
    if not analysis.summary.source.kind or needs_no_tool or next(tools, None):
        again = Opener().bundle(bundle, manifest)
        analysis = again if again.summary.source.kind or not analysis.summary.source.kind else analysis
    return analysis


def finish(bundle: Path) -> Summary:
    """Make its summary and its page here."""
    from sidecar.report.render.page import report_page

    manifest = manifests.verified(bundle, manifests.read(bundle), sizes_only=True)
    analysis = analysed(bundle, manifest)
    page = report_page.render(analysis, report_page.links_to_files(manifest))
    bundles.write_whole(bundle / manifests.PAGE, page.encode())
    bundles.write_whole(bundle / manifests.SUMMARY, manifests.as_json(trimmed(analysis.summary)))
    return analysis.summary
