// The one way from a file or a folder to Contents. docs/reading.md lists what it takes.
//
// The input comes from a stranger, and what is returned can be trusted in these ways:
// - Every profile message is canonical, as profile_decoder.h defines it, and each of its locations
//   has at least one line. One that nobody named is called `module+0xoffset`, or `0xaddress`.
// - All text in the messages and in the manifest is printable(). The bytes of `files` are not.
// - The manifest has at least one process, and one entry for each profile. The names of profiles
//   and the paths of files are safe to pack again.
// A manifest that had to be made up has format 0, and leaves empty what the input does not tell.
#pragma once

#include <string>
#include <vector>

#include "agent/bundle/contents.h"

namespace profpack {

struct Reading {
  Contents contents;
  // Truncation, checksum mismatches and unreadable entries. Empty if the input is whole.
  std::vector<std::string> damage;
};

// "-" is standard input. Throws std::runtime_error, with the cause and the cure, if nothing can be
// read or a limit is passed.
Reading read_contents(const std::string& path);

// The same, for a file that is in memory.
Reading read_contents(std::string bytes, const std::string& name);

}  // namespace profpack
