#!/usr/bin/env bash
# two_nodes.sh FOLDER COMMAND...: runs COMMAND beside two machines, 127.0.0.2 and 127.0.0.3, that answer ssh as root.
# Call it inside new network, mount and PID namespaces. Each machine has its own processes, /tmp and home: FOLDER/ADDRESS.
set -euo pipefail
folder=$1
shift
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/sshd /run/outer-tmp
mount --rbind /tmp /run/outer-tmp

# The Python environment has to stay in sight, even if it lies under /tmp.
export venv=$(dirname "$(dirname "$(command -v python)")")
own_tmp() {
  mount -t tmpfs tmpfs /tmp
  if [[ $venv = /tmp/* ]]; then mount --mkdir --rbind "/run/outer-tmp/${venv#/tmp/}" "$venv"; fi
}
export -f own_tmp
own_tmp
ssh-keygen -q -t ed25519 -N '' -f "$folder/key"

for address in 127.0.0.2 127.0.0.3; do
  sed -E "s|^root:([^:]*:[^:]*:[^:]*:[^:]*):.*|root:\1:$folder/$address:/bin/bash|" /etc/passwd > "$folder/$address.passwd"
  # bash stays as process 1, to reap orphans.
  unshare --pid --mount --fork --mount-proc bash -c '
    mount --bind "$1/$2.passwd" /etc/passwd && own_tmp
    /usr/sbin/sshd -D -f /dev/null -h "$1/key" -o ListenAddress="$2" -o AuthorizedKeysFile="$1/key.pub" \
      -o StrictModes=no -o PidFile=none -o PasswordAuthentication=no -o UsePAM=yes -E "$1/$2.log"
    exit' node "$folder" "$address" &
done
"$@"
