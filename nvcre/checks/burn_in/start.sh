# shellcheck shell=bash
# Bash reads this file in place of the one that BASH_ENV names in NVIDIA's images. That one sets up
# CUDA for an older driver, and calls nvidia-smi, so a hung driver would stop it before any output.
export BASH_ENV=
read -r -t "${NVCRE_DRIVER_SECONDS:-60}" _ < <(nvidia-smi -L </dev/null 2>&1)
# shellcheck disable=SC1091
if [ $? -le 128 ] && [ -r /etc/bash.bashrc ]; then . /etc/bash.bashrc; fi
