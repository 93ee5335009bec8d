// The files that an input holds, whether it is an archive, a folder or one loose file.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "agent/formats/tar_file.h"

namespace profpack {

struct InputFile {
  std::string path;  // relative and without `./`; only ever a name, never opened
  std::chrono::system_clock::time_point time;
  std::function<std::string()> read;  // call it only once; throws Malformed and TooLarge
};

struct InputFiles {
  std::vector<InputFile> files;
  std::vector<std::string> damage;
  bool is_loose = false;  // one file, which was in no archive or folder
};

// "-" is standard input. Links are not followed, and what macOS adds is left out.
// Throws std::runtime_error.
InputFiles list_input(const std::string& path);

// Reads at most kArchiveBytes. Throws Malformed and TooLarge.
std::string read_whole_file(const std::string& path);

bool is_named_as_archive(std::string_view path);

// As list_input, for a file that is in memory.
InputFiles list_bytes(std::string bytes, const std::string& name);

}  // namespace profpack
