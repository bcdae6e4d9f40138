#!/bin/sh
# Runs the network beside this script on one host, as root: `up [NAME]`, and later `down [NAME]`.
# Switch N is in the namespace NAME-sN, with its socket and its log in /run/NAME. Endpoint N is the
# namespace NAME-hN, and has the address N + 1 of 10.0.0.0/16. OSMOSIS may name the program.
set -eu
osmosis=$(command -v "${OSMOSIS:-osmosis}") || osmosis=
here=$(dirname "$0")
name=${2:-net}
run=/run/$name

fail() {
    echo "error: $1" >&2
    exit 2
}

add() {
    [ -e "$run/$1.namespace" ] && return
    ip netns add "$name-$1"
    : >"$run/$1.namespace"
    ip -n "$name-$1" link set lo up
    # A switch's own kernel has nothing to say on its ports.
    case $1 in s*) ip netns exec "$name-$1" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6' || true ;; esac
}

up() {
    while IFS=, read -r switch device far far_device endpoint; do
        [ "$switch" = switch ] && continue
        add "s$switch"
        if [ -n "$far" ]; then
            add "s$far"
            ip -n "$name-s$switch" link add "$device" type veth peer name "$far_device" netns "$name-s$far"
        else
            add "h$endpoint"
            ip -n "$name-s$switch" link add "$device" type veth peer name eth0 netns "$name-h$endpoint"
            ip -n "$name-h$endpoint" address add "10.0.$(((endpoint + 1) / 256)).$(((endpoint + 1) % 256))/16" dev eth0
            ip -n "$name-h$endpoint" link set eth0 up
        fi
    done <"$here/cables.csv"

    switch=0
    while [ -e "$run/s$switch.namespace" ]; do
        ip netns exec "$name-s$switch" "$osmosis" run --config "$here/switch$switch.toml" --socket "$run/s$switch.sock" \
            --workers $((switch % $(nproc))) --arbiter-core inline >"$run/s$switch.log" 2>&1 &
        echo $! >"$run/s$switch.pid"
        switch=$((switch + 1))
    done
    tries=$((600 + 20 * switch))
    for pid in "$run"/*.pid; do
        until links=$("$osmosis" show links --json --socket "${pid%.pid}.sock" 2>/dev/null) &&
            ! echo "$links" | grep -qv '"state":"up"'; do
            tries=$((tries - 1))
            if [ $tries = 0 ] || ! kill -0 "$(cat "$pid")" 2>/dev/null; then
                cat "${pid%.pid}.log" >&2
                fail "$(basename "$pid" .pid) did not come up"
            fi
            sleep 0.1
        done
    done
    echo "$switch switches are up. Try:"
    echo "  ip netns exec $name-h0 ping -c 3 10.0.0.2"
    echo "  osmosis show links --socket $run/s0.sock"
    echo "  osmosis trace 1 --socket $run/s0.sock"
}

down() {
    for pid in "$run"/*.pid; do
        # Its number may since have gone to another process.
        if [ -e "$pid" ] && [ "$(ip netns identify "$(cat "$pid")" 2>/dev/null)" = "$name-$(basename "$pid" .pid)" ]; then
            kill "$(cat "$pid")"
        fi
    done
    for made in "$run"/*.namespace; do
        [ -e "$made" ] || continue
        for _ in $(seq 100); do
            [ -S "${made%.namespace}.sock" ] && [ -n "$(ip netns pids "$name-$(basename "$made" .namespace)")" ] || break
            sleep 0.1
        done
        ip netns delete "$name-$(basename "$made" .namespace)" || true
    done
    rm -r "$run"
}

case $name in *[!A-Za-z0-9_-]* | -*) fail "a name has letters, digits, - and _" ;; esac
[ "$(id -u)" = 0 ] || fail "namespaces need root"
case ${1:-} in
up)
    [ -n "$osmosis" ] || fail "osmosis is not on the PATH. Name it in OSMOSIS"
    mkdir "$run" 2>/dev/null || fail "$run is there already. Run \`$0 down $name\`, or choose another name"
    : >"$run/network"
    trap down EXIT
    trap 'exit 130' INT TERM
    up
    trap - EXIT
    ;;
down)
    [ -e "$run/network" ] || fail "no network named $name is up"
    down
    ;;
*) fail "usage: $0 up|down [NAME]" ;;
esac
