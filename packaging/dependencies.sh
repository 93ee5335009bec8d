#!/usr/bin/env bash
# The Debian and Ubuntu packages that profpack needs, and how to install them. The scripts here source it.
# shellcheck disable=SC2034

# Debian 12 is where profpack is developed. Its default Boost is too old, unlike later systems'.
is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }
boost=$(if is_debian_12; then echo 1.81; fi)

build_packages=(
  g++ meson ninja-build pkg-config protobuf-compiler
  libarchive-dev "libboost$boost-dev" libcli11-dev libcurl4-openssl-dev libdebuginfod-dev libdeflate-dev
  libdw-dev libelf-dev libfmt-dev libgoogle-perftools-dev libiberty-dev libinih-dev liblzma-dev
  libprotobuf-dev libpugixml-dev libtomlplusplus-dev libzstd-dev libzydis-dev nettle-dev zlib1g-dev
  llvm-19-dev
)
# The same by their own names, for systems whose packages are named otherwise.
build_needs='  g++ 12 or later, Meson 1.0 or later, ninja, pkg-config and protoc
  and, with their headers: Boost 1.81 or later, CLI11, elfutils (libdw, libelf, libdebuginfod), fmt,
  gperftools, inih, libarchive, libcurl, libdeflate, libiberty, liblzma, LLVM 19 or later (llvm-config
  and the static LLVMDemangle), nettle, protobuf, pugixml, toml++, zlib, zstd and Zydis 4'
viewer_packages=(golang-go)
test_packages=(
  clang-19
  binutils chromium cmake cron curl debuginfod doctest-dev dwz fish git groff-base influxdb
  iproute2 libjemalloc-dev lld memcached mold nginx-light openssl postgresql python3 redis-server
  redis-tools rustc sqlite3 strace systemd time xz-utils zip zsh zstd
  gdb libabsl-dev "libboost-context$boost-dev" libseccomp-dev musl-tools jq patchelf
  db-util rpm
)
[[ $(uname -m) != x86_64 ]] || test_packages+=(libc6-i386)
long_test_packages=(
  apache2-utils debootstrap default-jdk-headless libclang-rt-19-dev libmemcached-tools
  lintian make nodejs perl x264
  bc bzip2 mawk primesieve-bin python3-numpy
)
peer_packages=(elfutils heaptrack libunwind8 linux-perf)
lint_packages=(
  clang-format-19 clang-tidy-22 eslint flake8 git node-css-tree node-typescript shellcheck
)

# The tests start servers of their own, and need none of these to run.
declare -A service_of=(
  [cron]=cron [influxdb]=influxdb [memcached]=memcached [nginx-light]=nginx
  [postgresql]=postgresql [redis-server]=redis-server
)

is_installed() {
  [[ $(dpkg-query -W -f '<${db:Status-Status}>' "$1" 2>/dev/null) == *'<installed>'* ]]
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian starts and enables a server as it installs it. A policy file forbids the first, and
# the second is undone. A machine's own policy is left to decide for itself.
install_without_services() (
  policy=/usr/sbin/policy-rc.d
  services=()
  for package; do
    service=${service_of[$package]:-}
    # Another package may provide it already, as nginx-full does.
    [[ -z $service || -e /lib/systemd/system/$service.service ]] || services+=("$service")
  done
  if ((${#services[@]})) && [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  if ((${#services[@]})) && command -v systemctl >/dev/null; then
    as_root systemctl --quiet disable "${services[@]}" ||
      echo "These may start at the next boot: ${services[*]}"
  fi
)

install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "${0##*/}: this system has no dpkg, so nothing is installed. Debian would get: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "${0##*/}: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing: ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  install_without_services "${missing[@]}" >&2
}
