#!/usr/bin/env bash
# Fetches the libcs that Debian 12 lacks. Scripts source it, from the top of the project.

tools=$PWD/build-tools

# Each libc is fetched once, into build-tools/.
fetch_libc() {
  local folder=$tools/$1
  [[ $1 != musl && ! -d $folder ]] || return 0
  case $1 in
    glibc-2.28) micromamba create --quiet --yes --prefix "$folder" --channel conda-forge sysroot_linux-64=2.28 libgcc ;;
    glibc-newest) unpack_from_debian testing libc6 "$folder" ;;
    *) echo "unknown libc '$1'; choose from musl, glibc-2.28 and glibc-newest" >&2 && exit 2 ;;
  esac
}

# Usage: unpack_from_debian SUITE PACKAGE FOLDER    the machine's own lists are left alone
unpack_from_debian() (
  state=$(mktemp -d)
  trap 'rm -rf "$state"' EXIT
  cd "$state" || exit
  mkdir -p lists/partial "${3%/*}"
  echo "deb $(debian_mirror) $1 main" >sources.list
  apt=(apt-get -qq -o "Dir::State=$state" -o "Dir::Cache=$state" -o Dir::State::status=/dev/null
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download "$2"
  dpkg-deb --extract ./*.deb "$3"
)
