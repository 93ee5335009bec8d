// What people read. All of it goes to standard error, and text from a target stays text.
#pragma once

#include <exception>
#include <string_view>
#include <thread>

#include "collectors/base/clock.h"

namespace profpack {

namespace manifest {
class Manifest;
}

// Never throws, not even if the terminal has hung up.
void print_message(std::string_view message);
void print_error(std::string_view message);       // with error priority in the journal
void print_failure(const std::exception& error);  // with the cure, if a resource limit caused it
void print_status(std::string_view text);

// One line for each profile, and the notes.
void print_closing_lines(const manifest::Manifest& manifest);

// Shows how far the CPU window is, for as long as it lives. Only on a terminal.
class ProgressBar {
 public:
  ProgressBar(Duration window, std::stop_token cancel);

 private:
  std::jthread painter_;
};

}  // namespace profpack
