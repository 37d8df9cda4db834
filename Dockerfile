FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /built/bin/lagbench /usr/local/bin/lagbench
ENV LAGBENCH_SCRATCH=/tmp
USER 65534
ENTRYPOINT ["lagbench"]
