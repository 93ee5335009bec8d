#include "agent/cli/console.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "agent/cli/command.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"
#include "proto/manifest.pb.h"

namespace profpack {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr int kBarWidth = 24;

// A background job must not draw on the terminal.
bool may_draw() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return isatty(STDERR_FILENO) != 0 && (foreground < 0 || foreground == getpgrp()) &&
         variable("TERM") != "dumb";
}

bool writes_to_journal() {
  struct stat stream{};
  return fstat(STDERR_FILENO, &stream) == 0 &&
         variable("JOURNAL_STREAM") == fmt::format("{}:{}", stream.st_dev, stream.st_ino);
}

std::string amount_of(const manifest::Profile& profile) {
  if (profile.unit() == "bytes") return about_size(profile.total());
  if (profile.unit() == "nanoseconds") {
    return about_duration(Duration{static_cast<std::int64_t>(std::min(profile.total(), 9e18))});
  }
  if (profile.unit() == "events") return fmt::format("{:.0f} events", profile.total());
  return fmt::format("{:.0f} thread{}", profile.total(), profile.total() == 1 ? "" : "s");
}

std::string closing_line(const manifest::Profile& profile) {
  std::string line = fmt::format("{:<13}{:<12}", profile.name(), profile.status());
  if (profile.has_path()) {
    line +=
        fmt::format("{:<12} {}from {}", amount_of(profile), profile.estimated() ? "estimated " : "",
                    profile.source() == "sampled" ? "outside" : profile.source());
    if (profile.has_rooted()) {
      line += fmt::format(", {:.0f}% rooted, {:.0f}% named", std::floor(100 * profile.rooted()),
                          std::floor(100 * profile.named()));
    }
    if (profile.has_reason()) line += ": ";
  }
  line += profile.reason();
  if (profile.has_remedy()) line += "; " + profile.remedy();
  return line;
}

std::string progress_line(Duration elapsed, Duration window, bool is_cancelled) {
  if (is_cancelled) return "finishing the bundle; Ctrl-C again aborts";
  if (elapsed >= window) return "collecting";
  const auto done =
      static_cast<int>(kBarWidth * (elapsed / 1ms) / std::max<std::int64_t>(window / 1ms, 1));
  return fmt::format("[{:#<{}}{:.<{}}] {}s of {}; Ctrl-C ends it early", "", done, "",
                     kBarWidth - done, elapsed / 1s, exact_duration(window));
}

// An error may quote a misplaced signed link, whose query is a credential, so that is cut out.
std::string fit_for_log(std::string_view message) {
  std::string text = printable(message);
  for (std::size_t at = 0; (at = text.find("://", at)) != std::string::npos; ++at) {
    const std::size_t end = std::min(text.find_first_of(" '", at), text.size());
    const std::size_t query = std::min(text.find('?', at), end);
    const std::string parameters = text.substr(query, end - query);
    if (strcasestr(parameters.c_str(), "sig") != nullptr) text.replace(query, end - query, "?...");
  }
  return text;
}

}  // namespace

void print_status(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print_message(std::string_view message) {
  print_status("profpack: " + fit_for_log(message) + "\n");
}

void print_error(std::string_view message) {
  print_status(
      fmt::format("{}profpack: {}\n", writes_to_journal() ? "<3>" : "", fit_for_log(message)));
}

void print_failure(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    print_error("out of memory; raise ulimit -v or -d");
  } else if (system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
    print_error(fmt::format("{}; threads need more room under ulimit -u, -v or -d", error.what()));
  } else {
    print_error(error.what());
  }
}

void print_closing_lines(const manifest::Manifest& manifest) {
  for (const manifest::Profile& profile : manifest.profiles()) {
    print_status(printable(closing_line(profile)) + "\n");
  }
  for (const std::string& note : manifest.notes()) print_status("note: " + printable(note) + "\n");
  for (const manifest::Finding& finding : manifest.findings()) {
    if (finding.has_crash()) print_status(printable(finding.text()) + "\n");
  }
}

ProgressBar::ProgressBar(Duration window, std::stop_token cancel) {
  if (!may_draw()) return;
  painter_ = std::jthread{[window, cancel = std::move(cancel)](const std::stop_token& done) {
    const auto start = Clock::now();
    do {
      if (!may_draw()) continue;
      print_status(
          fmt::format("{}{}", kEraseLine,
                      progress_line(Clock::now() - start, window, cancel.stop_requested())));
    } while (sleep_for(done, 100ms));
    if (may_draw()) print_status(kEraseLine);
  }};
}

}  // namespace profpack
