# From the repository's root: docker build -f deploy/Dockerfile -t axlr-serve .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG EXTRAS=postgres
WORKDIR /src
COPY pyproject.toml README.md ./
COPY generated generated
COPY handlers handlers
RUN python -m venv /opt/axlr && /opt/axlr/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM ${BASE}
# tini reaps the processes that commands leave behind, which PID 1 inherits.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin axlr \
    && install -d -o axlr -g axlr /var/lib/axlr /workspace
COPY --from=build /opt/axlr /opt/axlr
ENV PATH=/opt/axlr/bin:$PATH \
    AXLR_CONFIG=/run/axlr/config/config.json
USER 10001:10001
# The server writes only to /var/lib/axlr, /workspace and /tmp, so the root may be read-only.
EXPOSE 8443 9443
HEALTHCHECK --interval=10s --timeout=5s CMD ["axlr-serve", "--probe=livez"]
ENTRYPOINT ["tini", "--", "axlr-serve"]
