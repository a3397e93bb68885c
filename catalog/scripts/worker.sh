#!/bin/bash
# Serves logins, through which mpirun starts this node's ranks.
. "${0%/*}/common.sh"

nvcre_setup
nvcre_provide_ssh
nvcre_configure_ssh
if [ -z "$nvcre_sshd" ]; then exec ssh --serve; fi
mkdir -p /run/sshd
exec "$nvcre_sshd" -D -e -p 22 -h "$nvcre_run/key" \
  -o "AuthorizedKeysFile=$nvcre_keys/key.pub" -o StrictModes=no -o MaxStartups=100 \
  -o PermitRootLogin=prohibit-password -o AuthenticationMethods=publickey
