// Most profiles cover a process's whole life so far, or one instant, so adding two bundles of one
// process would count it twice. This keeps only the latest reading of each.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "agent/bundle/contents.h"
#include "agent/bundle/times.h"

namespace profpack {

class Deduplicator {
 public:
  // For the profiles of one bundle, by name: the pids whose samples are meant.
  using Parts = std::map<std::string, std::set<std::string>>;

  // Removes the samples that a later bundle has superseded. Bundles must come newest first; false
  // if this one turns out to be newer than one before it.
  bool remove_superseded(std::size_t number, Contents& contents);

  // Numbers of processes, for the merge's notes.
  struct ProcessCounts {
    std::size_t repeated = 0;      // in more than one bundle
    std::size_t without_span = 0;  // in only one, with running totals from before `since`
    std::size_t replaced = 0;      // restarted: one of the same name began after its last bundle
  };
  [[nodiscard]] ProcessCounts counts(std::optional<Moment> since) const;

  // Each process's first bundle, by number: what must be subtracted to leave what happened after.
  // A process that started at `since` or later needs none.
  [[nodiscard]] std::map<std::size_t, Parts> baselines(std::optional<Moment> since) const;

  // Keeps only `parts`, and negates their running totals.
  static void negate(Contents& contents, const Parts& parts);

 private:
  struct Span {
    std::int64_t newest_ns = 0;
    std::int64_t oldest_ns = 0;
    std::size_t oldest_number = 0;
    bool is_running_total = false;
  };
  struct Lifetime {
    std::optional<Moment> started;
    std::optional<Moment> died;
    Moment last_seen;
    std::map<std::string, Span> profiles;
    bool is_repeated = false;

    [[nodiscard]] bool lies_after(std::optional<Moment> time) const {
      return time && started && *started >= *time;
    }
  };

  Lifetime& lifetime_of(const manifest::Manifest& manifest, const manifest::Process& process);

  // By host, pid and name, which every restart of a container has in common.
  std::map<std::tuple<std::string, int, std::string>, std::vector<Lifetime>> lives_;
};

}  // namespace profpack
