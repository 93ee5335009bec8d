// Inputs for show, diff, merge and symbolize.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "collectors/model/profile_shape.h"
#include "testing.h"

namespace profpack::test::analysis {

struct Row {
  std::vector<std::string> stack;  // leaf first
  std::vector<std::int64_t> values;
};

ProfileShape cpu_shape(std::chrono::seconds window = std::chrono::seconds{10});

// Uncompressed, and with the names just as they are given.
void write_profile(const std::string& path, const ProfileShape& shape,
                   const std::vector<Row>& rows);

Result command(const Arguments& arguments, const Confinement& confinement = {});
// These must succeed, and return their standard output.
std::string output_of(const Arguments& arguments);
std::string shell(const std::string& script);

void capture_to(const std::string& path, const Child& target,
                const Arguments& options = {"--cpu", "0"});

// Of a plain tar: keeps the profiles before `entry`, and some of that one.
void cut_short(const std::string& from, const std::string& entry, const std::string& to);

}  // namespace profpack::test::analysis
