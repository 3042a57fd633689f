#!/bin/sh
# Writes a base image's files as a tar archive, for a machine that can pull no image. Run as root.
# usage: base.sh ARCHIVE [DEBIAN_MIRROR]
set -eu
archive=$1
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
shift
debootstrap --variant=minbase --include=python3-venv,ca-certificates trixie "$root" "$@"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_* "$root"/usr/share/doc/*
# Such a machine reaches its packages through a mirror, whose certificate the build must trust too.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >"$root/etc/pip.conf"
tar --create --file "$archive.part" --directory "$root" --exclude './dev/*' --one-file-system .
mv "$archive.part" "$archive"
