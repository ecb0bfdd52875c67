#!/bin/bash
# Pid 1 of the namespaces of `cargo xtask demo`. It starts in the folder that holds the procwarden binary.
set -euo pipefail
((BASHPID == 1)) || { echo "start this with: cargo xtask demo" >&2; exit 2; }

mount -t tmpfs tmpfs /tmp
ip link set lo up
export HOME=/tmp TMPDIR=/tmp PROCWARDEN_SOCKET=/tmp/control.sock
log=/tmp/events.jsonl profile=/tmp/puppeteer_dev_chrome_profile-demo00

step() { printf '\n== %s\n' "$1"; }
logged() { grep -qs "\"$1\"" "$log"; }
wait_for() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; exit 1; }
        sleep 0.05
    done
}

step "Starting procwarden in a private PID namespace; it sees nothing outside"
./procwarden run --config /dev/null --log "$log" --state-dir /tmp/state --socket "$PROCWARDEN_SOCKET" &
wait_for logged monitor-started

step "A Python script starts a pool of workers and headless Chromium"
mkdir "$profile"
cat >/tmp/scraper.py <<PYTHON
import concurrent.futures, multiprocessing, subprocess
pool = concurrent.futures.ProcessPoolExecutor(4, multiprocessing.get_context("fork"))
pool.submit(int).result()
subprocess.run(["chromium", "--headless", "--no-sandbox", "--disable-background-networking",
                "--remote-debugging-port=0", "--user-data-dir=$profile", "about:blank"])
PYTHON
/usr/bin/python3 /tmp/scraper.py >/dev/null 2>&1 &
owner=$! && disown "$owner"
wait_for test -s "$profile/DevToolsActivePort"
wait_for pgrep --full -- --type=renderer
./procwarden tree

step "kill -9 $owner"
kill -9 "$owner"
for action in workload-reaped profile-removed workload-abandoned; do wait_for logged "$action"; done
jq -r 'select(.event.action != "process-killed") | "\(."@timestamp"[11:23])  \(.event.action)  \(.message)"[:160]' "$log"

step "procwarden leaks: the pool is only flagged, and --preset agent-host would have reaped it too"
./procwarden leaks
! pgrep --runstates D,R,S,T chrom >/dev/null && test ! -e "$profile"
