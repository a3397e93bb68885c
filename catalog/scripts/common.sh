# Shared by the other scripts. Every name starts with nvcre_, so as to change none of the user's.
nvcre_scripts=$(cd "${BASH_SOURCE[0]%/*}" && pwd)
nvcre_run=${nvcre_scripts%/*}/run
nvcre_keys=${nvcre_scripts%/*}/keys

# Argo's executor sets the umask to 0, and sshd refuses a folder that anyone may write to.
umask 022

# 126 is "cannot be run", for which the judge blames no node.
nvcre_fail() {
  echo "nvcre: setup failed: $*" >&2
  exit 126
}

# nvcre_extend NAME BEFORE AFTER: no entry is left empty, which would mean the current folder.
nvcre_extend() {
  local nvcre_part nvcre_joined=
  for nvcre_part in "$2" "${!1}" "$3"; do
    if [ -n "$nvcre_part" ]; then nvcre_joined+=${nvcre_joined:+:}$nvcre_part; fi
  done
  export "$1=$nvcre_joined"
}

# Runs the catalog's commands, and stops at the first that fails.
nvcre_setup() {
  set -o errtrace
  trap 'nvcre_stop $? "line $LINENO of ${BASH_SOURCE[0]##*/}"' ERR
  . "$nvcre_scripts/setup.sh"
  trap - ERR
}

nvcre_stop() {
  if [ "$1" = 126 ]; then exit 126; fi # It has said why.
  nvcre_fail "$2 ended with code $1"
}

nvcre_install_ssh() {
  if [ -x "$1" ]; then return; fi
  command -v apt-get >/dev/null || nvcre_fail "the image has neither $1 nor apt-get; add openssh to it"
  for _ in 1 2 3; do
    if DEBIAN_FRONTEND=noninteractive timeout 240 bash -c 'dpkg --configure -a; apt-get update &&
        apt-get install --yes --no-install-recommends openssh-server' </dev/null; then
      return
    fi
  done
  nvcre_fail "apt-get could not install openssh-server; add it to the image, or open the mirror"
}

# The run's one key is both the user's and every host's, so each side verifies the other.
nvcre_configure_ssh() {
  install -m 600 "$nvcre_keys/key" "$nvcre_run/key" || nvcre_fail "the SSH key is missing"
  echo "* $(<"$nvcre_keys/key.pub")" >"$nvcre_run/known_hosts"
  printf '%s\n' "IdentityFile $nvcre_run/key" "UserKnownHostsFile $nvcre_run/known_hosts" \
    "StrictHostKeyChecking yes" "CheckHostIP no" "UpdateHostKeys no" "BatchMode yes" \
    "ConnectTimeout 10" "ConnectionAttempts 10" "LogLevel ERROR" >"$nvcre_run/ssh_config"
}
