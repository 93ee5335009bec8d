// Real programs that write profiles, and ways to look at what was read from them.
#pragma once

#include "agent/bundle/reader.h"
#include "agent/formats/profile_builder.h"
#include "shell.h"
#include "testing.h"

namespace profpack::test {

struct ProfilingServer : Target {
  using Target::Target;

  [[nodiscard]] std::string address(const std::string& port = "port") const;
  [[nodiscard]] std::string url() const { return "http://" + address(); }
};

ProfilingServer go_server(const Arguments& arguments = {});
ProfilingServer gperftools_server(const Arguments& arguments = {});

struct Influxd : Child {
  Influxd();

  std::string url;
};

// Fails the test if it cannot.
void download(const std::string& url, const std::string& file);

void save(const std::string& file, const std::string& bytes);

const manifest::Profile& entry_of(const Contents& contents, const std::string& name);
const pprof::Profile& message_of(const Contents& contents, const std::string& name);

// "cpu:ok heap:failed"
std::string statuses(const Contents& contents);

// Of the column that pprof opens on: the samples that pass through a function, or end in it.
double total_under(const pprof::Profile& profile, const std::string& function);
double total_in(const pprof::Profile& profile, const std::string& function);

// Checks every column's total against `go tool pprof`.
void check_totals(const pprof::Profile& profile, const std::string& file);

// What read_contents throws.
std::string refusal_of(const std::string& path);

}  // namespace profpack::test
