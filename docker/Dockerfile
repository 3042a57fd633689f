# From the repository's root: make image IMAGE=NAME. See docs/image.md.
ARG BASE=python:3.13-slim

FROM ${BASE} AS base
# Numba keys its cache by CPU model. Generic code is compiled once, here, and runs on every node.
ENV PATH=/opt/kindred/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1

FROM base AS build
ARG EXTRAS=""
# For `strip`. On a base without apt the image is only larger.
RUN if command -v apt-get >/dev/null; then \
      apt-get -qq update \
      && DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends binutils; \
    fi
COPY pyproject.toml README.md LICENSE docker/constraints.txt docker/slim.py /src/
COPY app /src/app
RUN python3 -m venv /opt/kindred \
 && /opt/kindred/bin/pip install --quiet --no-cache-dir --no-compile --only-binary :all: \
      --constraint /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}" \
 && /opt/kindred/bin/pip uninstall --quiet --yes pip py-rattler \
 && /opt/kindred/bin/python /src/slim.py ${EXTRAS:+--keep-scipy}
RUN NUMBA_CACHE_DIR=/opt/kindred/compiled \
    /opt/kindred/bin/python -c 'from kindred.planner.search import warm_up; warm_up()'
COPY docker/entrypoint.sh /opt/kindred/entrypoint.sh
RUN chmod -R a+rX /opt/kindred && chmod a+x /opt/kindred/entrypoint.sh

FROM base
LABEL org.opencontainers.image.title=Kindred org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/kindred /opt/kindred
ENV NUMBA_CACHE_DIR=/tmp/kindred-compiled
USER 65532:65532
ENTRYPOINT ["/opt/kindred/entrypoint.sh"]
CMD ["serve"]
