#!/bin/bash
# Runs under systemd in the virtual machine of `cargo xtask package --verify`, in a folder with what is to be installed.
set -Eeuo pipefail
grep -qs verify-guest.sh /proc/cmdline || { echo "start this with: cargo xtask package --verify" >&2; exit 2; }
export HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin SYSTEMD_PAGER= SYSTEMD_COLORS=0 NO_COLOR=1
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; journalctl --unit procwarden --lines 30; tail -n 5 "$log"' ERR

log=/var/log/procwarden/events.jsonl
pod=0a1b2c3d-1111-2222-3333-444455556666
container=$(printf 'c0ffee%058d' 7)
slice=kubepods-besteffort-pod${pod//-/_}.slice

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
# Only the builder's own architecture gets what is slow: Chromium, the watchdog and the binary from `cargo install`.
is_native() { test -d cargo; }
fails() { ! "$@"; }
wait_for() {
    local deadline=$((SECONDS + 240))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*"; return 1; }
        sleep 0.5
    done
}
logged() { jq --exit-status --slurp "any($1)" "$log"; }
unit() { systemctl show procwarden --value --property "$1"; }
unit_differs() { [[ $(unit "$1") != "$2" ]] && systemctl is-active procwarden; }
leftovers() { find /etc /run /usr /var/lib /var/log -iname '*procwarden*' -not -path '/run/systemd/*' -prune | sort | xargs; }
equal() { [[ $1 == "$2" ]] || { echo "got '$1', wanted '$2'"; return 1; }; }

# Python under Chromium's name, with a debugging port and a helper.
install_stand_in() {
    mkdir stand-in
    cp /usr/bin/python3 stand-in/chromium
    cat >stand-in/browser.py <<'END'
import os, signal, socket, sys
if '--type=renderer' not in sys.argv:
    os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, __file__, '--type=renderer'])
    port = socket.create_server(('127.0.0.1', 0))
    profile = next(word for word in sys.argv if word.startswith('--user-data-dir=')).split('=')[1]
    with open(profile + '/DevToolsActivePort', 'w') as file:
        print(port.getsockname()[1], file=file)
signal.pause()
END
    browser="'$PWD/stand-in/chromium', '$PWD/stand-in/browser.py'"
}

# An ordinary user's script starts Chromium in a network namespace and a pod's cgroup, and is killed.
leak_a_browser() {
    local profile=/tmp/puppeteer_dev_chrome_profile-$1 owner
    systemd-run --quiet --scope --collect --unit "cri-containerd-$container" --slice "$slice" \
        unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
        setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/scraper python3 -c "
import os, subprocess
os.mkdir('$profile', 0o700)
subprocess.run([$browser, '--headless', '--no-sandbox', '--disable-gpu', '--disable-background-networking',
                '--remote-debugging-port=0', '--user-data-dir=$profile', 'about:blank'])" >/dev/null 2>&1 &
    owner=$!
    disown
    wait_for test -s "$profile/DevToolsActivePort"
    wait_for pgrep --full -- --type=renderer
    "${@:2}" tree
    kill -9 "$owner"
    wait_for logged ".event.action == \"workload-reaped\" and .procwarden.rule == 7 and .procwarden.owner.pid == $owner
        and .container.id == \"$container\" and .orchestrator.resource.id == \"$pod\"
        and (.procwarden.cgroup | startswith(\"/kubepods.slice/\"))"
    wait_for logged ".event.action == \"profile-removed\" and .file.path == \"$profile\""
    fails pgrep --runstates D,R,S,T chrom
    test ! -e "$profile"
    logged '.event.action == "monitor-started" and .procwarden.source == "ebpf"' >/dev/null
    jq --raw-output 'select(.event.action | test("reaped|removed")).message' "$log"
}

for module in modules/*.ko; do insmod "$module"; done
uname --kernel-release --machine
echo 'scraper:x:1000:1000::/home/scraper:/bin/sh' >>/etc/passwd
install --directory --owner 1000 /home/scraper
if is_native; then browser="'chromium'"; else install_stand_in; fi

step "The .deb starts the hardened unit, which reaps a browser"
dpkg-deb --field procwarden.deb Architecture Depends
dpkg --install procwarden.deb
systemctl is-enabled procwarden
systemctl is-active procwarden
systemd-analyze verify --man=no procwarden.service
systemd-analyze security procwarden | tail -n 1
grep -E '^(CapEff|NoNewPrivs|Seccomp):' "/proc/$(unit MainPID)/status"
test "$(<"/proc/$(unit MainPID)/oom_score_adj")" = -1000
procwarden doctor
ls /usr/share/man/{man1/procwarden.1,man5/procwarden.toml.5,man7/procwarden-rules.7}.gz
leak_a_browser debian procwarden
procwarden status
procwarden report

if is_native; then
    step "It feeds the watchdog, reloads, refuses a bad reload, and is replaced when it hangs"
    daemon=$(unit MainPID)
    wait_for unit_differs WatchdogTimestampMonotonic "$(unit WatchdogTimestampMonotonic)"
    systemctl reload procwarden
    echo 'no_such_key = 1' >>/etc/procwarden/config.toml
    fails systemctl reload procwarden
    sed -i '$d' /etc/procwarden/config.toml
    test "$(unit MainPID)/$(unit NRestarts)" = "$daemon/0"
    kill -STOP "$daemon"
    wait_for unit_differs MainPID "$daemon"
    journalctl --unit procwarden --output cat
fi

step "Purging the .deb leaves nothing"
dpkg --purge procwarden
hash -r
fails pgrep procwarden
equal "$(leftovers)" ""

step "The RPM starts the unit, which reaps a browser"
config=/etc/procwarden/config.toml
# Here dpkg has installed what it requires, which rpm cannot know.
equal "$(rpm --query --package --requires procwarden.rpm | grep -v '^rpmlib(\|^config(' | sort -u | xargs)" "/bin/sh /usr/bin/kill"
rpm --install --nodeps procwarden.rpm
rpm --verify --nodeps procwarden
systemctl is-enabled procwarden
systemctl is-active procwarden
procwarden doctor
rpm --query --docfiles procwarden | grep man1/procwarden.1.gz
leak_a_browser rpm000 procwarden
systemctl reload procwarden
static=$(sha256sum </usr/bin/procwarden)

step "Upgrading the RPM keeps an edited configuration, and restarts the daemon only if it runs"
echo '# Edited.' >>"$config"
edited=$(<"$config") daemon=$(unit MainPID)
rpm --upgrade --nodeps upgrade.rpm
equal "$(<"$config")" "$edited"
cmp "$config.rpmnew" upgrade.toml
rm "$config.rpmnew"
unit_differs MainPID "$daemon"
systemctl is-enabled procwarden
systemctl disable --now procwarden
rpm --upgrade --oldpackage --nodeps procwarden.rpm
rm "$config.rpmnew"
equal "$(unit UnitFileState) $(unit ActiveState)" "disabled inactive"
systemctl enable --now procwarden

step "Removing the RPM leaves only the edited configuration, the state and the log"
rpm --erase procwarden
hash -r
fails pgrep procwarden
equal "$(unit LoadState)" not-found
equal "$(leftovers)" "/etc/procwarden /var/lib/procwarden /var/log/procwarden"
equal "$(ls /etc/procwarden)" config.toml.rpmsave
rm -r /etc/procwarden /var/lib/procwarden /var/log/procwarden

if is_native; then
    step "The binary from cargo install reaps a browser"
    log=/root/cargo.jsonl
    cargo/bin/procwarden run >"$log" &
    daemon=$!
    wait_for logged '.event.action == "monitor-started"'
    leak_a_browser cargo0 cargo/bin/procwarden
    kill "$daemon"
    wait "$daemon"
fi

step "The tarball's unit starts from /usr/local, and its binary leaves the host's name service alone"
tar --extract --file procwarden.tar.gz --directory /usr/local --strip-components 1 --no-overwrite-dir
equal "$(sha256sum </usr/local/bin/procwarden)" "$static"
# A program that heeds nsswitch.conf cannot find the collector.
echo '127.0.0.1 collector.test' >>/etc/hosts
echo 'hosts: no-such-plugin' >/etc/nsswitch.conf
fails getent hosts collector.test
python3 -c "
import socket
server = socket.create_server(('127.0.0.1', 6514))
print('listening', flush=True)
while True:
    with server.accept()[0] as client:
        while received := client.recv(65536):
            print(received, flush=True)" >collected &
wait_for grep listening collected
install -D /usr/local/share/doc/procwarden/examples/config.toml "$config"
printf '%s\n' '[[forward]]' 'kind = "syslog"' 'url = "tcp://collector.test:6514"' >>"$config"
systemctl daemon-reload
systemctl enable --now procwarden
wait_for grep monitor-started collected
procwarden status --json | jq --exit-status '.source == "ebpf" and .healthy'
systemctl disable --now procwarden

step "The image reaps a browser under runc, with what the DaemonSet's pod is given"
mkdir -p bundle/{config/config.d,rootfs,run,state}
blobs() { jq --raw-output "$1"'.digest | sub("sha256:"; "image/")' image/manifest.json; }
for layer in $(blobs '.layers[]'); do tar --extract --file "$layer" --directory bundle/rootfs; done
equal "$(sha256sum <bundle/rootfs/usr/bin/procwarden)" "$static"
equal "$(jq --raw-output .architecture "$(blobs .config)")" "$(dpkg --print-architecture)"
jq --raw-output '.items[1].data["config.toml"]' accepted.json >bundle/config/config.toml
printf '%s\n' '[policy]' 'check_every = "2s"' 'zombie_after = "1s"' >bundle/config/config.d/sooner.toml
runc spec
# The limit on locked memory is the one that a runtime inherits from systemd on Debian 11.
jq --slurpfile accepted accepted.json --slurpfile image "$(blobs .config)" '
    $accepted[0].items[0] as $object | $object.spec as $pod | $image[0].config as $image
    | $pod.containers[0] as $container | $container.securityContext as $security
    | ($security.capabilities.add | map("CAP_" + .)) as $capabilities
    | ($container.env | map(.name + "=" + (.valueFrom.fieldRef.fieldPath as $path | $object | getpath($path / ".")))) as $env
    | .root.readonly = $security.readOnlyRootFilesystem
    | .hostname = $object.metadata.name
    | .process += {terminal: false, args: ($image.Entrypoint + $container.args), env: ($image.Env + $env)}
    | .process.capabilities = {bounding: $capabilities, effective: $capabilities, permitted: $capabilities}
    | .process.rlimits += [{type: "RLIMIT_MEMLOCK", soft: 65536, hard: 65536}]
    | .linux.namespaces |= map(select(.type != "pid" or ($pod.hostPID | not)))
    | .linux.resources.memory.limit = ($container.resources.limits.memory | rtrimstr("Mi") | tonumber) * 1048576
    | .linux.resources.pids.limit = 500
    | .linux.cgroupsPath = "/kubepods.slice/kubepods-burstable.slice/procwarden"
    | .mounts += ($container.volumeMounts | map({
        destination: .mountPath, source: .name, type: "bind", options: ["bind", if .readOnly then "ro" else "rw" end]
    }))' config.json >pod.json
jq --exit-status 'any(.linux.namespaces[]; .type == "cgroup")' pod.json >/dev/null
if [[ $(uname --kernel-release) == 5.10.* ]]; then
    echo "Without CAP_SYS_RESOURCE:"
    jq '.process.capabilities[] -= ["CAP_SYS_RESOURCE"]' pod.json >bundle/config.json
    fails runc run --bundle bundle pod 2>refusal
    grep RLIMIT_MEMLOCK refusal
fi
cp pod.json bundle/config.json
log=/root/runc.jsonl
runc run --bundle bundle pod >"$log" &
daemon=$!
wait_for logged '.event.action == "monitor-started" and .host.name == "node-1"'
runc exec pod procwarden doctor
leak_a_browser runc00 runc exec pod procwarden
mapfile -t liveness < <(jq --raw-output '.items[0].spec.containers[0].livenessProbe.exec.command[]' accepted.json)
runc exec pod "${liveness[@]}"

step "It gives another pod's pid limit, and not its own"
systemd-run --quiet --slice "$slice" --property TasksMax=20 python3 -c 'import os, signal; os.fork() and signal.pause()'
wait_for logged '.event.action == "zombie-found" and .procwarden.pid_headroom == 18'
runc kill pod TERM
wait "$daemon"

echo "vm: all tests passed"
