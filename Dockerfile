# Both stages are Debian 12, so the binary meets the glibc it was linked against.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The system's roots, for https:// clusters that name no CA of their own.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/flink-rest-gateway /usr/local/bin/
COPY LICENSE /usr/share/doc/flink-rest-gateway/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9081
ENTRYPOINT ["/usr/local/bin/flink-rest-gateway"]
