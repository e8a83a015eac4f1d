# docker build --tag jetbox .                               jetbox, jetbox-relay and jetbox-push
# docker build --tag jetbox-examples --target examples .    also order-api and point-consumer

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
# The whole tree: outbox-core/migrations and consumer-sdk/migrations are links into migrations/.
COPY . .
RUN cargo build --release --locked --package jetbox-cli --package jetbox-relay --package jetbox-push

FROM build AS build-examples
RUN cargo build --release --locked --package order-api --package point-consumer

FROM debian:bookworm-slim AS base
# TLS to either server trusts the system's roots.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/jetbox /src/target/release/jetbox-relay /src/target/release/jetbox-push \
    /usr/local/bin/
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001

FROM base AS examples
COPY --from=build-examples /src/target/release/order-api /src/target/release/point-consumer /usr/local/bin/

FROM base AS jetbox
CMD ["jetbox-relay"]
