// The crashes of the programs here, and what a finding must say of each.
#pragma once

#include <fmt/format.h>

#include <fstream>

#include "agent/bundle/reader.h"
#include "collectors/base/text.h"
#include "testing.h"

namespace profpack::test {

struct Known {
  std::string source;
  std::string kind;
  std::string function;
  std::string words;
  std::string line;  // the mark of the crashing line, if it is not the kind; "-" if any will do
};

inline const std::vector<Known> kKnown{
    {"faults.cc", "null_read", "null_read", "a null pointer (SIGSEGV at address 0x8)"},
    {"faults.cc", "null_in_libc", "null_in_libc", "a null pointer"},
    {"faults.cc", "null_call", "null_call", "a call through a null pointer"},
    {"faults.cc", "data_call", "data_call", "a jump to an address that holds no code"},
    {"faults.cc", "unmapped", "unmapped", "not mapped (SIGSEGV at address 0x12340000)"},
    {"faults.cc", "wild", "wild", "corrupt or misaligned (SIGSEGV)"},
    {"faults.cc", "read_only", "read_only", "a write to read-only memory"},
    {"faults.cc", "guard_page", "guard_page", "a guard page"},
    {"faults.cc", "truncated_file", "truncated_file", "a mapped file that was truncated"},
    {"faults.cc", "overflow", "overflow", "a stack overflow", "-"},
    {"faults.cc", "thread_overflow", "overflow", "a stack overflow", "-"},
    {"faults.cc", "division", "division", "division by zero"},
    {"faults.cc", "trap", "trap", "a trap instruction"},
    {"faults.cc", "seccomp", "seccomp", "its seccomp filter forbids (SIGSYS)"},
    {"faults.cc", "assertion", "assertion", "Assertion `zero == 1' failed"},
    {"faults.cc", "double_free", "double_free", "double free detected"},
    {"faults.cc", "uncaught", "uncaught", "an uncaught exception, shop::OutOfStock (SIGABRT)"},
    {"faults.cc", "out_of_range", "out_of_range", "an uncaught exception, std::out_of_range"},
    {"faults.cc", "thrown_in_catch", "thrown_in_catch", "exception, std::logic_error"},
    {"faults.cc", "rethrown", "rethrown", "an uncaught exception, shop::OutOfStock"},
    {"faults.cc", "abort_after_catch", "abort_after_catch", "it aborted (SIGABRT)"},
    {"faults.cc", "raised_again", "null_read", "null pointer (SIGSEGV at address 0x8)",
     "null_read"},
    {"faults.cc", "raised_on_return", "null_read", "probably a fault, whose signal", "null_read"},
    {"faults.cc", "pure_virtual", "Shape::draw", "a call of a pure virtual function"},
    {"faults.cc", "abort_raised_again", "assertion", "Assertion `zero == 1'", "assertion"},
    {"faults.cc", "aborted_by_handler", "null_call", "null pointer (SIGSEGV", "null_call"},
    {"faults.cc", "killed_by_handler", "read_only", "a write to read-only memory", "read_only"},
    {"faults.cc", "in_alarm_handler", "crash_in_handler", "a null pointer"},
    {"faults.c", "null_write", "set_amount", "a null pointer (SIGSEGV at address 0x8)"},
    {"faults.c", "assertion", "assertion", "Assertion `last_order != NULL' failed"},
    {"faults.c", "overflow", "parse_", "a stack overflow", "-"},
    {"faults.rs", "null_write", "faults::null_write", "a null pointer"},
    {"faults.rs", "formatted_panic", "faults::formatted_panic", "a Rust panic at "},
    {"faults.rs", "plain_panic", "faults::plain_panic", "a Rust panic at "},
    {"faults.rs", "bad_index", "faults::bad_index", "a Rust panic at "},
    {"faults.rs", "plain_abort", "faults::plain_abort", "it aborted (SIGABRT)"},
    {"faults.rs", "overflow", "faults::overflow", "a stack overflow (SIGSEGV", "-"},
};

inline std::string program_of(const Known& known) {
  if (known.source == "faults.rs") return target("faults-rust");
  return target(known.source == "faults.c" ? "faults-c" : "faults");
}

// "faults.cc:12"
inline std::string place_of(const Known& known) {
  std::ifstream source{source_file("tests/crashes/" + known.source)};
  const std::string mark = "crashes: " + (known.line.empty() ? known.kind : known.line);
  int number = 1;
  for (std::string line; std::getline(source, line); ++number) {
    if (line.ends_with(mark) || line.ends_with(mark + " */")) {
      return fmt::format("{}:{}", known.source, number);
    }
  }
  return known.source + ":";
}

inline std::string stack_of(const manifest::Finding& finding) {
  return join(finding.evidence(0).stack(), " < ");
}

inline void check_place(const manifest::Finding& finding, const Known& known) {
  CHECK_CONTAINS(finding.text(), "crash in " + known.function);
  CHECK_CONTAINS(finding.text(), known.words);
  CHECK_CONTAINS(stack_of(finding), "(" + place_of(known));
  if (contains(known.words, "panic")) CHECK_CONTAINS(finding.text(), place_of(known) + ":");
}

}  // namespace profpack::test
