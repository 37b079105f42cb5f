# From the repository's root: docker build -f deploy/Dockerfile -t zabra .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path cli --root /out

FROM debian:bookworm-slim
RUN useradd --system --uid 2181 zabra && install -d -o zabra -m 700 /var/lib/zabra
COPY --from=build /out/bin/zabra /usr/local/bin/zabra
# Kubernetes' runAsNonRoot can check only a number.
USER 2181
ENV ZABRA_DATA_DIR=/var/lib/zabra
VOLUME /var/lib/zabra
# Native clients, ZooKeeper's clients, peers, and metrics.
EXPOSE 2181/udp 2181/tcp 2888/udp 2888/tcp 9181/tcp
ENTRYPOINT ["zabra"]
CMD ["server", "--config", "/etc/zabra/zabra.toml"]
