#!/bin/sh
# Modes: chromium, firefox; nohup (exits at once, before the browser has started).
# The protocol is described in tests/src/script.rs.
set -eu
port=9222
case $1 in
chromium) "$CHROMIUM" --headless $CHROMIUM_ARGS --remote-debugging-port=$port \
    --user-data-dir="${PROFILE:-$(mktemp -d)}" "${PAGE:-about:blank}" 2>/dev/null & ;;
firefox) firefox-esr --headless --no-remote --remote-debugging-port $port \
    --profile "${PROFILE:-$(mktemp -d)}" "${PAGE:-about:blank}" >/dev/null 2>&1 & ;;
nohup)
    nohup "$CHROMIUM" --headless $CHROMIUM_ARGS --remote-debugging-port=$port about:blank >/dev/null 2>&1 &
    echo "ready $$ http://127.0.0.1:$port"
    exit
    ;;
esac
until ss -Hltn "sport = :$port" | grep -q .; do sleep 0.1; done
echo "ready $$ http://127.0.0.1:$port"
if read -r order && [ "$order" = crash ]; then false; fi
