#!/bin/busybox sh
# Pid 1 of the virtual machine of `cargo xtask vm`. Its arguments go to each test binary.
/bin/busybox mkdir -p /proc /sys /dev /tmp /run /var/tmp /etc
/bin/busybox --install -s /bin
rm /bin/unshare # The tests use options that only util-linux has.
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

echo "vm: Linux $(uname -r)"
outcome="all tests passed"
for tests in /opt/tests/*; do
    "$tests" --color never --test-threads 1 "$@" </dev/null || outcome="some tests failed"
done
echo "vm: $outcome"
poweroff -f
