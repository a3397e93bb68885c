#!/bin/sh
# A CNI plugin in place of a NIC: a macvlan with a subnet for each rail and a range for each node.
set -e
subnet=10.$((100 + ${CNI_IFNAME#net}))
node=$(cat /etc/cni/node-number)
cat >/dev/null
/usr/lib/cni/macvlan <<JSON
{
  "cniVersion": "1.0.0",
  "name": "$CNI_IFNAME",
  "type": "macvlan",
  "master": "eth0",
  "ipam": {
    "type": "host-local",
    "subnet": "$subnet.0.0/16",
    "rangeStart": "$subnet.$node.1",
    "rangeEnd": "$subnet.$node.254"
  }
}
JSON
if [ "$CNI_COMMAND" = ADD ] && [ -e "/etc/cni/mbit-$CNI_IFNAME" ]; then
  PATH=$PATH:/usr/sbin:/sbin nsenter --net="$CNI_NETNS" tc qdisc replace dev "$CNI_IFNAME" root \
    tbf rate "$(cat "/etc/cni/mbit-$CNI_IFNAME")mbit" burst 256kb latency 50ms
fi
