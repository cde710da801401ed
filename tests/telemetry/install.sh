#!/bin/sh
# Installs Debian's Prometheus and Chromium if they are missing and no password is needed.
set -eu

packages=
command -v prometheus >/dev/null && command -v promtool >/dev/null || packages=prometheus
command -v chromium >/dev/null || packages="$packages chromium"
[ -n "$packages" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
    echo "Some tests need: sudo apt-get install --no-install-recommends $packages" >&2
    exit 1
fi

# Debian starts Prometheus as a service on every interface. A Prometheus that was here before
# is not ours to stop.
had_service=$([ -e /etc/init.d/prometheus ] && echo yes || true)
$as_root apt-get update -qq
status=0
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends $packages || status=$?
if [ -z "$had_service" ] && [ -e /etc/init.d/prometheus ]; then
    if [ -d /run/systemd/system ]; then
        $as_root systemctl disable --now prometheus
    else
        $as_root /etc/init.d/prometheus stop
        $as_root update-rc.d prometheus disable
    fi
fi
exit $status
