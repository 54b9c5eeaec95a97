"""Define the store's limits, and the record that it keeps beside each bundle."""

import math
import time
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sidecar.capture.collect.bundle_index import Entry
from sidecar.capture.targets.pod.policy import bytes_in

# A record has format 2 once its bundle's files are gone.
FORMAT, FORMAT_WITHOUT_FILES = 1, 2
FILES, RECORD, SUMMARY = ".tar", ".json", ".summary.gz"  # These follow NAMESPACE/ID.
DAY_S = 86400


class OwnLimits(Struct, forbid_unknown_fields=True):
    """One namespace has these in place of the usual ones."""

    size: str | None = None
    bundles: int | None = None
    days: float | None = None


class Kept(NamedTuple):
    """A namespace keeps what was stored since this time, up to so many bytes and bundles."""

    since: float
    size: float = math.inf
    bundles: float = math.inf


class Limits(Struct, rename="camel", forbid_unknown_fields=True):
    bundle: str = "2Gi"
    namespace: str = "10Gi"
    total: str = "45Gi"
    bundles_per_namespace: int = 1000
    days: float = 14
    summaries: str = "1Gi"
    summary_days: float = 400
    namespaces: dict[str, OwnLimits] = {}

    def kept_in(self, namespace: str) -> Kept:
        own = self.namespaces.get(namespace, OwnLimits())
        since = time.time() - (own.days or self.days) * DAY_S
        return Kept(since, bytes_in(own.size or self.namespace), own.bundles or self.bundles_per_namespace)


class Record(Struct, kw_only=True, gc=False):
    format: int = FORMAT
    namespace: str
    id: str
    bytes: int
    sha256: str
    stored: float = 0
    pod_uid: str = ""
    is_analysed: bool = False  # A worker has finished with it, or has given up.
    revision: int = 0  # This names the analysis that did so.
    summary_bytes: int = 0
    is_pinned: bool = False  # It does not expire.
    entry: msgspec.Raw = msgspec.Raw(b"{}")  # `reports list` shows this.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.id}"

    @property
    def has_files(self) -> bool:
        return self.format == FORMAT

    @property
    def described(self) -> Entry:
        return msgspec.json.decode(self.entry, type=Entry)

    def describe(self, entry: Entry) -> None:
        more = {"namespace": self.namespace} | ({} if self.has_files else {"is_expired": True})
        more |= {"is_pinned": True} if self.is_pinned else {}
        self.entry = msgspec.Raw(msgspec.json.encode(msgspec.to_builtins(entry) | more))
