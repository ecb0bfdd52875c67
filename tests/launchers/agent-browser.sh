#!/bin/sh
# agent-browser.sh EXECUTABLE: the owner is the daemon that the first command leaves behind.
# The protocol is described in tests/src/script.rs.
set -eu
ulimit -c 0
if [ -n "${PROFILE-}" ]; then export AGENT_BROWSER_PROFILE="$PROFILE"; fi
"$1" open "${PAGE:-data:text/html,<title>hello</title>}" </dev/null >&2
daemon=$(cat "$HOME/.agent-browser/${AGENT_BROWSER_SESSION:-default}.pid")
echo "ready $daemon -"
while read -r order; do
    case $order in
    use) echo "used $("$1" get title </dev/null)" ;;
    crash) kill -ABRT "$daemon" ;;
    close) exec "$1" close </dev/null >&2 ;;
    esac
done
