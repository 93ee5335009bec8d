// agent/analysis: show, diff, merge and symbolize. Each starts from an Input.
#pragma once

#include <string>
#include <tuple>

#include "agent/bundle/reader.h"

namespace profpack {

struct Input : Reading {
  std::string name;  // as it was typed, but printable
};

// As read_contents. Where the input brings no findings, it gets those that its profiles give.
Input read_input(const std::string& path);
Input as_input(Reading reading, std::string name);

std::string damage_text(const Input& input);

// Host, pid, name and start time, which together identify a process.
using ProcessIdentity = std::tuple<std::string, int, std::string, std::string>;
ProcessIdentity identity_of(const manifest::Manifest& manifest, const manifest::Process& process);

}  // namespace profpack
