#!/usr/bin/env bash
# Runs the kernel tests as Arm code on an x86 Debian machine, under qemu-user. It changes nothing outside build/arm.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$checkout/build/arm"
cd "$checkout/build/arm"

if [ ! -d root ]; then
    mkdir -p lists/partial cache/archives/partial
    touch status
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD/cache"
         -o APT::Architecture=arm64 -o APT::Architectures::=amd64)
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
    "${apt[@]}" download qemu-user-static:amd64
    for package in cache/archives/*.deb ./*.deb; do dpkg --extract "$package" unpacked; done
    mv unpacked root
fi

arm_python=(root/usr/bin/qemu-aarch64-static -L root root/usr/bin/python3)
version=$("${arm_python[@]}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
"$checkout/.venv/bin/pip" install --quiet --upgrade --target site --only-binary=:all: --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$checkout" pytest pytest-trio
PYTHONPATH=site "${arm_python[@]}" -m pytest -p no:cacheprovider "$checkout/tests/device/compiler" "$@"
