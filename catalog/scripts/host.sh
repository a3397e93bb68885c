#!/bin/bash
# Tells the judge this host's name, its GPU and the rate of each RDMA port. It never fails.
gpu=$(timeout 20 nvidia-smi --query-gpu=name --format=csv,noheader -i 0 2>/dev/null) || gpu=
ports=
for rate in "${1:-/sys}"/class/infiniband/*/ports/*/rate; do
  read -r gbps _ 2>/dev/null <"$rate" || continue
  port=${rate%/rate}
  device=${port%/ports/*}
  # Virtual functions each report the whole rate of the card that they share.
  card=$(readlink -e "$device/device/physfn" || readlink -e "$device/device")
  ports+=" ${device##*/}:${port##*/}=$gbps@${card##*/}"
done
host=$(uname -n)
echo "NVCRE_HOST ${host%%.*} [$gpu]$ports"
