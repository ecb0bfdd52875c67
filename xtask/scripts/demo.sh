#!/bin/bash
# Pid 1 of the namespaces of `cargo xtask demo`. It starts in the folder that holds the procwarden binary.
set -euo pipefail
((BASHPID == 1)) || { echo "start this with: cargo xtask demo" >&2; exit 2; }

mount -t tmpfs tmpfs /tmp
ip link set lo up
export HOME=/tmp TMPDIR=/tmp
log=/tmp/events.jsonl socket=/tmp/control.sock profile=/tmp/puppeteer_dev_chrome_profile-demo00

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
./procwarden run --config /dev/null --log "$log" --state-dir /tmp/state --socket "$socket" &
wait_for logged monitor-started

step "A Python script starts headless Chromium"
mkdir "$profile"
cat >/tmp/scraper.py <<PYTHON
import subprocess
subprocess.run(["chromium", "--headless", "--no-sandbox", "--disable-background-networking",
                "--remote-debugging-port=0", "--user-data-dir=$profile", "about:blank"])
PYTHON
/usr/bin/python3 /tmp/scraper.py >/dev/null 2>&1 &
owner=$!
disown "$owner"
wait_for test -s "$profile/DevToolsActivePort"
wait_for pgrep --full -- --type=renderer
./procwarden tree --socket "$socket"

step "kill -9 $owner"
kill -9 "$owner"
wait_for logged workload-reaped
wait_for logged profile-removed
jq --raw-output '"\(."@timestamp"[11:23])  \(.event.action)  \(.message)"[:160]' "$log"

step "What is left"
ps -e -o pid,stat,comm
! pgrep --runstates D,R,S,T chrom >/dev/null && test ! -e "$profile"
