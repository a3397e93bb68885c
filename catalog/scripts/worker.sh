#!/bin/bash
# Serves sshd, through which mpirun starts this node's ranks.
. "${0%/*}/common.sh"

nvcre_setup
nvcre_install_ssh /usr/sbin/sshd
nvcre_configure_ssh
mkdir -p /run/sshd
exec /usr/sbin/sshd -D -e -p 22 -h "$nvcre_run/key" \
  -o "AuthorizedKeysFile=$nvcre_keys/key.pub" -o StrictModes=no -o MaxStartups=100 \
  -o PermitRootLogin=prohibit-password -o AuthenticationMethods=publickey
