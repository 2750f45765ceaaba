# From the repository's root: docker build --file packaging/Dockerfile --tag lakewarden .

FROM rust:1.95-bookworm AS build
# Without this target the build succeeds, but `policy compile` and the server's policy.wasm do not work.
RUN rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release -p lakewarden --locked \
    && strip -o /lakewarden target/release/lakewarden

FROM debian:bookworm-slim
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 lakewarden \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/lakewarden --shell /usr/sbin/nologin lakewarden \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/lakewarden
COPY --from=build /lakewarden /usr/local/bin/lakewarden
COPY LICENSE /usr/share/doc/lakewarden/LICENSE

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# On these addresses the server starts only with a TLS certificate, or with LAKEWARDEN_ALLOW_PLAINTEXT=true.
ENV LAKEWARDEN_HOME=/var/lib/lakewarden \
    LAKEWARDEN_HTTP=0.0.0.0:8080 \
    LAKEWARDEN_FLIGHT=0.0.0.0:50051 \
    LAKEWARDEN_POSTGRES=0.0.0.0:5433
VOLUME /var/lib/lakewarden
EXPOSE 8080 50051 5433

# TLS may be set in a file, so this tries both schemes. The certificate is not for 127.0.0.1, and no secret is sent.
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD for scheme in http https; do \
        curl --fail --silent --insecure --noproxy '*' --max-time 4 "$scheme://127.0.0.1:${LAKEWARDEN_HTTP##*:}/health" && exit 0; \
    done; exit 1

ENTRYPOINT ["lakewarden"]
CMD ["serve"]
