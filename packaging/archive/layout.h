// The archive brings its own glibc. A program can name its loader only by an absolute path, so
// bin/profpack is a static launcher, which has the bundled loader run the real program.
#pragma once

#include <string_view>

namespace profpack::archive {

// From the launcher's folder. The process takes its name from the loader's file, and looks for the
// probe from the loader's folder, which therefore lies beside bin.
inline constexpr std::string_view kLoader = "/../libexec/profpack";
inline constexpr std::string_view kProgram = "/../lib/bundled/profpack";

// The loader's variables, such as LD_PRELOAD, name the host's libraries and are meant for the
// command of `profpack run`. They have this before their names until the loader is done.
inline constexpr std::string_view kHidden = "PROFPACK_HIDDEN_";

}  // namespace profpack::archive
