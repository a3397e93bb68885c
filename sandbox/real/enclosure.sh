#!/bin/bash
# enclosure.sh FOLDER COMMAND...: furnish fresh namespaces for podman, then become COMMAND.
set -euo pipefail
folder=$1
shift

# /sys must show this network, and these cgroups as the roots of their hierarchies.
umount --recursive /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
  options=${controllers/#name=/none,name=}
  mount --mkdir -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
done
if grep -q ^0:: /proc/self/cgroup; then
  mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup/unified
fi

for private in /run /dev/shm /var/lib/containers; do
  mount --mkdir -t tmpfs tmpfs "$private"
done

# The host's name servers are out of reach, so nothing should wait for them. The file is often a
# link into /run.
echo "nameserver 127.0.0.1" >/run/no-resolver
resolver=$(realpath --canonicalize-missing /etc/resolv.conf)
[ -e "$resolver" ] || install -D /dev/null "$resolver"
mount --bind /run/no-resolver "$resolver"
ip link set lo up

# kind mounts /lib/modules into every node, even from a kernel that has no modules.
if [ ! -d /lib/modules ]; then
  mkdir -p /run/lib/modules
  mount -t overlay -o lowerdir=/run/lib:/usr/lib overlay /usr/lib
fi

touch "$folder/ready"
exec "$@"
