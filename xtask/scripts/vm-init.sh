#!/bin/busybox sh
# Pid 1 of the virtual machine of `cargo xtask vm`. FILTER, from the kernel's command line, picks tests.
set -o pipefail
/bin/busybox mkdir -p /proc /sys /dev /tmp /run /var/tmp /etc
/bin/busybox --install -s /bin
rm -f /bin/setpriv /bin/unshare # The tests use options that only util-linux has.
export PROCWARDEN_DISPOSABLE_MACHINE=1
export PATH=/usr/bin:/bin PROCWARDEN_BIN=/opt/procwarden PROCWARDEN_STAND_IN=/opt/stand-in
export PROCWARDEN_SHORT_PROCESSES=300

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
chmod 1777 /tmp /var/tmp
ip link set lo up
for module in /modules/*.ko; do insmod "$module"; done

echo "vm: Linux $(uname -r), with pages of $(awk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps) KiB"
outcome="all tests passed"
for tests in /opt/tests/*; do
    "$tests" --color never --test-threads 1 "$FILTER" </dev/null | tee -a /results || outcome="some tests failed"
done
grep -q '^running [1-9]' /results || outcome="no test ran"
echo "vm: $outcome"
poweroff -f
