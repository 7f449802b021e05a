# docker build --target mesh .                                       only the binary
# docker build --target project --build-context files=../shop .    with a project, for the Helm chart
# For Python models add --build-arg BASE=python:3.12-slim-bookworm, and `pip install` what they import.
ARG BASE=debian:bookworm-slim

FROM node:22-bookworm-slim AS duckdb
COPY scripts scripts
RUN MESH_CACHE=/cache scripts/services install duckdb

FROM rust:1.95-bookworm AS build
COPY --from=duckdb /cache/duckdb /usr/local/lib/mesh
WORKDIR /source
COPY . .
RUN DUCKDB_LIB_DIR=/usr/local/lib/mesh cargo build --release --locked --no-default-features --package mesh

FROM ${BASE} AS mesh
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=duckdb /cache/duckdb/libduckdb.so /cache/duckdb/LICENSE /usr/local/lib/mesh/
COPY --from=build /source/target/release/mesh /usr/local/bin/
USER 65532:65532
WORKDIR /project
ENTRYPOINT ["mesh"]

FROM mesh AS project
COPY --from=files . /project
