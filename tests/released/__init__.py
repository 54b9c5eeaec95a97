"""Hold what the released manual shows, and what users stored with each release. Nothing else belongs here.

The bundles were recorded on an H100, in Docker. The one of mode watch lacks its report.nsys-rep, which lists the
processes of the host.

A failure here means that a user's script or file would break. How sidecar's own parts talk to each other may change.
"""
