#!/bin/sh
# Numba reads a cache only from a folder that it can write to, and the image's own is read-only.
here=$(dirname "$0")
[ "$1" != agent ] || exec "$here/bin/kindred" "$@"
cache=$NUMBA_CACHE_DIR
if ! { mkdir -p "$cache" && cp -Rf "$here/compiled/." "$cache" && chmod -R u+w "$cache"; }; then
  echo "kindred: $cache must be writable; mount an emptyDir or a tmpfs at /tmp" >&2
  exit 2
fi
exec "$here/bin/kindred" "$@"
