#!/bin/sh
# Takes the place of the test binaries in the virtual machines of `cargo xtask bench`.
exec /opt/bench guest
