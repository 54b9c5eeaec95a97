# This image holds the command, the collector and the kit. `images/build` names it gpu-sidecar:VERSION.
# The target `live` is a small one for pods in mode live. It has no Nsight, and cannot analyse.

# The base may be any Debian or Ubuntu for amd64 or arm64 whose python3 is 3.10 or newer.
ARG BASE=debian:12-slim

FROM $BASE AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/gpu-sidecar/venv/bin:$PATH SIDECAR_KIT=/opt/gpu-sidecar/kit SIDECAR_CACHE=/tmp/gpu-sidecar

FROM python AS builder
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends binutils python3-venv \
    && python3 -m venv /opt/gpu-sidecar/venv
WORKDIR /source

FROM builder AS libraries
COPY images/requirements.lock images/slim ./
RUN pip install --no-cache-dir --no-compile --require-hashes -r requirements.lock && ./slim libraries

FROM builder AS live-libraries
COPY images/live.lock ./
RUN pip install --no-cache-dir --require-hashes -r live.lock && pip uninstall -y setuptools pip

# The quickstart uses this. It reads the demo's recordings, and records nothing, so it needs no compiler and no Nsight.
FROM libraries AS reader
COPY sidecar sidecar
ENTRYPOINT ["python", "-m", "sidecar"]

FROM builder AS package
COPY pyproject.toml README.md ./
COPY scripts/build_native.py scripts/
COPY sidecar sidecar
RUN --mount=type=cache,target=/root/.cache,id=gpu-sidecar-compiler \
    pip install --verbose --no-deps --prefix /command . \
    && install -D sidecar/agent/native/built/$(uname -m)/spare_shell /command/libexec/sh

FROM libraries AS command
COPY --from=package /command /opt/gpu-sidecar/venv

# The profilers are NVIDIA's, so they are fetched here, by whoever builds. NSIGHT is a version, or one of these:
#   newest   ncu must not be newer than the driver, so this comes with one for CUDA 12. CUDA names other versions.
#   live     no Nsight, but the CUPTI that mode live needs.
#   none     neither, for a Jetson.
FROM command AS kit
ARG NSIGHT=newest CUDA=
RUN --mount=type=cache,target=/fetched,id=gpu-sidecar-kit \
    case $NSIGHT in \
        none) which=--no-profilers ;; live) which=--only-live ;; newest) which= CUDA=${CUDA:-12.2} ;; \
        *) which="--nsight $NSIGHT" ;; \
    esac \
    && for each in $CUDA; do which="$which --also-cuda $each"; done \
    && ./slim kit $which

# A pod's collector sees no GPU, so it has no use for the libraries that read counters.
FROM command AS live-kit
RUN --mount=type=cache,target=/fetched,id=gpu-sidecar-kit ./slim kit --only-live \
    && rm -f /opt/gpu-sidecar/kit/*/cupti-*/libnvperf_*

FROM python AS live
COPY --from=live-libraries /opt/gpu-sidecar/venv /opt/gpu-sidecar/venv
COPY --from=live-kit /opt/gpu-sidecar/kit /opt/gpu-sidecar/kit
COPY --from=package /command /opt/gpu-sidecar/venv
RUN SIDECAR_CACHE=/opt/gpu-sidecar sidecar kit prepare
USER 65532:65532
ENTRYPOINT ["sidecar"]

FROM python
COPY --from=libraries /opt/gpu-sidecar/venv /opt/gpu-sidecar/venv
COPY --from=kit /opt/gpu-sidecar/kit /opt/gpu-sidecar/kit
COPY --from=package /command /opt/gpu-sidecar/venv
RUN SIDECAR_CACHE=/opt/gpu-sidecar sidecar kit prepare && install -d -m 1777 /profiles
USER 65532:65532
WORKDIR /
ENTRYPOINT ["sidecar"]
CMD ["--help"]
