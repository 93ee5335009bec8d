#include "servers.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "agent.h"
#include "agent/formats/profile_totals.h"

namespace profpack::test {
namespace {

Arguments influxd_command() {
  save("influxdb.conf", R"(
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:0"
[meta]
dir = "meta"
[data]
dir = "data"
wal-dir = "wal"
[http]
bind-address = "127.0.0.1:0"
)");
  return with_messages({"influxd", "-config", "influxdb.conf"});
}

double total_where(const pprof::Profile& profile, const std::string& function, bool is_leaf_only) {
  double total = 0;
  for (const pprof::Sample& sample : profile.sample()) {
    std::vector<std::string> names;
    for (const std::uint64_t id : sample.location_id()) {
      for (const pprof::Line& line : profile.location(static_cast<int>(id - 1)).line()) {
        const int index = static_cast<int>(line.function_id() - 1);
        names.push_back(text_at(profile, profile.function(index).name()));
      }
    }
    if (is_leaf_only) names.resize(1);
    if (std::ranges::count(names, function) == 0) continue;
    total += static_cast<double>(sample.value(shown_column(profile)));
  }
  return total;
}

}  // namespace

std::string ProfilingServer::address(const std::string& port) const {
  return fmt::format("127.0.0.1:{}", fact(port));
}

ProfilingServer go_server(const Arguments& arguments) {
  return ProfilingServer{Arguments{target("pprof-server")} + arguments};
}

ProfilingServer gperftools_server(const Arguments& arguments) {
  return ProfilingServer{
      Arguments{"env", "TCMALLOC_SAMPLE_PARAMETER=65536", target("gperftools-server")} + arguments};
}

Influxd::Influxd() : Child(influxd_command()) {
  read_until("Listening on HTTP");
  read_until("addr=");
  url = "http://" + read_until(" ");
  url.pop_back();
  read_until("Listening for signals");
}

void download(const std::string& url, const std::string& file) {
  shell(fmt::format("curl -sSf --noproxy '*' --create-dirs -o '{}' '{}'", file, url));
}

void save(const std::string& file, const std::string& bytes) { std::ofstream{file} << bytes; }

const manifest::Profile& entry_of(const Contents& contents, const std::string& name) {
  const auto& entries = contents.manifest.profiles();
  const auto found = std::ranges::find(entries, name, &manifest::Profile::name);
  if (found == entries.end()) throw std::runtime_error{name + " is not in " + statuses(contents)};
  return *found;
}

const pprof::Profile& message_of(const Contents& contents, const std::string& name) {
  const auto found = contents.profiles.find(name);
  if (found != contents.profiles.end()) {
    if (const auto& message = found->second.message) return *message;
  }
  throw std::runtime_error{name + " has no message: " + entry_of(contents, name).reason()};
}

std::string statuses(const Contents& contents) {
  std::string text;
  for (const manifest::Profile& entry : contents.manifest.profiles()) {
    text += (text.empty() ? "" : " ") + entry.name() + ":" + entry.status();
  }
  return text;
}

double total_under(const pprof::Profile& profile, const std::string& function) {
  return total_where(profile, function, false);
}

double total_in(const pprof::Profile& profile, const std::string& function) {
  return total_where(profile, function, true);
}

void check_totals(const pprof::Profile& profile, const std::string& file) {
  const std::string raw = shell("go tool pprof -raw -symbolize=none " + file);
  std::istringstream lines{raw.substr(raw.find("Samples:\n") + 9)};
  std::string line;
  std::getline(lines, line);
  std::vector<double> totals(std::ranges::count(line, '/'));
  while (std::getline(lines, line) && line != "Locations") {
    std::istringstream values{line};  // a line of labels starts with no number
    std::int64_t value = 0;
    for (double& total : totals) total += values >> value ? static_cast<double>(value) : 0;
  }
  INFO(file);
  REQUIRE(profile.sample_type_size() == std::ssize(totals));
  for (int column = 0; column < profile.sample_type_size(); ++column) {
    CHECK(total_of(profile, column) == totals[column]);
  }
}

std::string refusal_of(const std::string& path) {
  try {
    return "it was read, as " + statuses(read_contents(path).contents);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace profpack::test
