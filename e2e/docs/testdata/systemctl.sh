#!/bin/bash
# Stands in for systemctl. It runs the last ExecStart of Muster's unit and its drop-ins, as root.
set -e
shopt -s nullglob

start() {
    command=$(sed -n 's/^ExecStart=!\?//p' /usr/lib/systemd/system/muster.service /etc/systemd/system/muster.service.d/*.conf | tail -n 1)
    env -i PATH="$PATH" $command >>"$HOME/$(hostname).log" 2>&1 &
    echo $! >/run/muster.pid
    until curl -s -o /dev/null localhost:8500; do
        kill -0 $!
        sleep 0.2
    done
}

stop() {
    pid=$(cat /run/muster.pid)
    kill "$pid"
    while [ -e "/proc/$pid" ]; do sleep 0.1; done
}

case "$*" in
daemon-reload) ;;
"start muster" | "enable --now muster") start ;;
"stop muster") stop ;;
"restart muster") stop; start ;;
*) echo "this stand-in lacks: systemctl $*" >&2; exit 1 ;;
esac
