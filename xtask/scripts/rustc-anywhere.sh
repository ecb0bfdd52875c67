#!/bin/bash
# Wraps rustc for `cargo xtask ebpf`. Cargo hashes the absolute path of a dependency outside the workspace, as
# monitor-common is for the probes, into `-C metadata`. That changes symbols, so each checkout would give other bytes.
exec "${@/#metadata=*/metadata=${CARGO_PKG_NAME:-}-${CARGO_PKG_VERSION:-}}"
