#!/bin/sh
# Takes the place of the test binaries in the virtual machines of `cargo xtask bench`.
# In huge pages, which Debian gives by default, 100 MB are freed at once and leave no wait to be measured.
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
exec /opt/bench guest
