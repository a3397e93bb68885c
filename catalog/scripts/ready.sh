#!/bin/bash
# A worker is ready after one real login: sshd also listens when every login would fail.
. "${0%/*}/common.sh"

PATH=$nvcre_run/bin:$PATH
[ -e "$nvcre_run/ready" ] ||
  { ssh -F "$nvcre_run/ssh_config" -o ConnectionAttempts=1 127.0.0.1 true && : >"$nvcre_run/ready"; }
