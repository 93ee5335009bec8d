#include "agent/analysis/merged_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/bundle/foreign_frames.h"
#include "collectors/base/text.h"

namespace profpack {

bool MergedProfile::add(const std::string& source, const manifest::Manifest& manifest,
                        const manifest::Profile& entry, pprof::Profile message,
                        bool is_deduplicated) {
  const double weight = std::abs(total_of(message, 0));
  try {
    sum_.add(std::move(message), manifest.host());
  } catch (const Mismatch& mismatch) {
    refused_.add({fmt::format("in {}, {}", source, mismatch.what()), "merge those separately"});
    return false;
  }
  ++parts_;
  describe_part(entry, weight);
  if (entry.covers() == "window") return true;
  for (const manifest::Process& process : manifest.processes()) {
    if (process.pid() == 0) continue;
    if (!processes_.insert(identity_of(manifest, process)).second) repeats_process_ = true;
  }
  // An earlier merge cannot be deduplicated.
  has_duplicates_ = has_duplicates_ || !is_deduplicated || !manifest.sources().empty();
  return true;
}

void MergedProfile::add_baseline(const std::string& host, pprof::Profile message) {
  sum_.add(std::move(message), host);
  has_baseline_ = true;
}

void MergedProfile::describe_part(const manifest::Profile& entry, double weight) {
  if (entry.status() == "partial") partial_.add({entry.reason(), entry.remedy()});
  for (std::string_view rest = entry.source(); !rest.empty();) {
    if (const std::string_view word = take_word(rest, "+"); !word.empty()) sources_.emplace(word);
  }
  if (entry.has_covers()) spans_.insert(entry.covers());
  entry_.set_collect_ms(std::max(entry_.collect_ms(), entry.collect_ms()));
  if (entry.has_lost()) {
    entry_.set_lost(entry_.lost() + std::min(entry.lost(), UINT32_MAX - entry_.lost()));
  }
  if (entry.estimated()) entry_.set_estimated(true);
  if (entry.contradicted()) entry_.set_contradicted(true);
  if (entry.has_rooted()) rooted_.add(weight, entry.rooted());
  if (entry.has_named()) named_.add(weight, entry.named());
}

void MergedProfile::describe_gaps(manifest::Profile& entry) const {
  const int inputs = parts_ + absent_.count + refused_.count;
  std::vector<std::string> reasons;
  for (const auto& [gap, verb] :
       {std::pair{&refused_, "left out of"}, std::pair{&absent_, "missing from"},
        std::pair{&partial_, "partial in"}}) {
    if (gap->count == 0) continue;
    reasons.push_back(gap->count == inputs ? gap->first.reason
                                           : fmt::format("{} {} of {} inputs: {}", verb, gap->count,
                                                         inputs, gap->first.reason));
    if (!entry.has_remedy()) entry.set_remedy(gap->first.remedy);
  }
  if (parts_ == 0) {
    entry.set_status("unavailable");
  } else {
    entry.set_status(reasons.empty() ? "ok" : "partial");
  }
  if (!reasons.empty()) entry.set_reason(join(reasons, "; "));
}

void MergedProfile::add_notes(manifest::Manifest& manifest, const std::string& name) const {
  const auto note = [&](std::string_view text) {
    manifest.add_notes(fmt::format("{}: {}", name, text));
  };
  if (!sum_.dropped_columns().empty()) {
    note(fmt::format("not every input has {}, so the sum has not",
                     join(sum_.dropped_columns(), " and ")));
  }
  if (sum_.has_mixed_clocks()) {
    note("the inputs were sampled at different rates; read the time, not the count of samples");
  }
  if (spans_.size() > 1) {
    note(fmt::format("the inputs cover different spans: {}", join(spans_, " and ")));
  }
  if (repeats_process_ && has_duplicates_) {
    note("a process is in several inputs, and is counted in each; diff shows its change");
  }
}

void MergedProfile::write_to(Contents& contents, const std::string& name) && {
  manifest::Profile& entry = *contents.manifest.add_profiles() = entry_;
  entry.set_name(name);
  describe_gaps(entry);
  if (parts_ == 0) return;
  add_notes(contents.manifest, name);
  if (!sources_.empty()) entry.set_source(join(sources_, "+"));
  // "window" sorts last, so as in a capture it is chosen only if all the parts cover one.
  if (!spans_.empty()) entry.set_covers(*spans_.begin());
  if (has_baseline_ && !kind_named(name).shows_live_memory) entry.set_covers("between_bundles");
  if (const auto share = rooted_.value()) entry.set_rooted(*share);
  if (const auto share = named_.value()) entry.set_named(*share);
  pprof::Profile message = std::move(sum_).finish();
  finish_profile(message, entry);
  if (!named_.value()) entry.clear_named();
  contents.profiles[name] = {.message = std::move(message),
                             .time = std::chrono::system_clock::now()};
}

}  // namespace profpack
