#!/usr/bin/env bash
# What the slow checks that are scripts have in common. They source it.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}
passed() { echo "ok: $*"; }

# Usage: eventually SECONDS COMMAND...
eventually() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "in $1 s, this did not come true: ${*:2}"
    sleep 0.2
  done
}

# Usage: has_profile BUNDLE NAME SOURCE
has_profile() {
  tar -xOf "$1" manifest.json |
    jq -e --arg name "$2" --arg source "$3" \
      'any(.profiles[]; .name == $name and .status == "ok" and .source == $source)' >/dev/null ||
    fail "$1 has no $2 from $3: $(tar -xOf "$1" summary.txt)"
}

# Usage: need_from_conda_forge PROGRAM=PACKAGE...    for programs that Debian 12 does not have
need_from_conda_forge() {
  local pair tools=$PWD/build-tools/${0##*/}
  PATH=$PATH:$tools/bin
  for pair; do
    command -v "${pair%=*}" >/dev/null && continue
    command -v micromamba >/dev/null ||
      fail "this needs ${pair%=*}; put it on the PATH, or install micromamba, which fetches it"
    micromamba create --quiet --yes --prefix "$tools" --channel conda-forge "${@#*=}" >&2
  done
}

debian_mirror() {
  # shellcheck disable=SC2016  # apt expands it
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . ||
    fail "apt knows no Debian mirror; run apt-get update"
}

# Runs the calling script again in namespaces of its own. It can then reach no other host, and all
# that it starts or puts in /run ends with it.
isolate() {
  ((EUID == 0)) || fail "this needs root"
  (($$ == 1)) || exec unshare --net --pid --mount-proc --kill-child "$@"
  mount -t tmpfs tmpfs /run
  ip link set lo up
}
