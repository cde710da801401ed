#!/bin/sh
# Installs fedicd from this folder, with no network: sh install.sh /opt/fedicd
set -eu
target=${1:?Give the folder to install into, such as /opt/fedicd}
here=$(cd "$(dirname "$0")" && pwd)

(cd "$here" && sha256sum --check --quiet SHA256SUMS) || {
    echo "This folder was damaged or changed. Nothing was installed. Copy it again." >&2
    exit 2
}
"${PYTHON:-python3}" -m venv "$target"
# requirements.txt names each wheel by its hash, so a wheel added to the folder is never used.
"$target/bin/python" -m pip --isolated install --quiet --disable-pip-version-check --no-index \
    --find-links "$here/wheels" --require-hashes --requirement "$here/requirements.txt"
"$target/bin/fedicd" --version

for encoder in "$here"/encoders/*/; do
    [ -d "$encoder" ] && echo "As the site's account, run: $target/bin/fedicd encoder import $encoder"
done
exit 0
