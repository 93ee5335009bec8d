#include "agent/report/call_site.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "agent/bundle/foreign_frames.h"

namespace profpack {
namespace {

constexpr auto kNowhere = std::string_view::npos;

constexpr std::size_t kManyCallers = 3;
// Past this many, all of a program's functions may be shared, as an interpreter's are.
constexpr std::size_t kMostHelpers = 4;
constexpr std::size_t kMostUnnamedFrames = 3;
// A site that has this much of its caller's total keeps it.
constexpr double kLionsShare = 0.75;

// Without its scopes and template arguments.
std::string_view own_name(std::string_view name) {
  name = name.substr(0, name.find('<'));
  return name.substr(name.find_last_of(":.") + 1);
}

// With little debug information, an inlined lambda or closure does not say whose it is.
bool has_name(std::string_view name) {
  return !module_of_unnamed(name) && !name.starts_with("0x") && !name.starts_with("operator()") &&
         !name.starts_with("{closure");
}

// Such as xmalloc, ztrycalloc_usable and ngx_palloc.
bool wraps_allocator(std::string_view name) {
  if (name.find("+0x") != kNowhere) return false;  // unnamed, so the text is a module's name
  name = own_name(name);
  const auto has = [&](std::string_view word) { return name.find(word) != kNowhere; };
  return has("malloc") || has("calloc") || has("realloc") || name.ends_with("alloc") ||
         name.ends_with("Alloc") || name.ends_with("strdup");
}

// Such as Mutex::Unlock, LWLockRelease and ~SpinGuard.
bool wraps_lock(std::string_view name) {
  return std::ranges::any_of(
      std::array{"Lock", "nlock", "_lock", "::lock", "mutex", "Mutex", "Guard"},
      [&](const char* word) { return name.find(word) != kNowhere; });
}

// Such a name leaves no doubt, however few callers it has: whoever calls it held the lock.
bool only_unlocks(std::string_view name) {
  const std::size_t destructor = name.rfind("::~");
  return name.ends_with("unlock") || name.ends_with("Unlock") ||
         (destructor != kNowhere && wraps_lock(name.substr(destructor)));
}

// Such as db_lock and Mutex::Lock, but not read_block, nor with_lock, which also does the work.
bool only_locks(std::string_view name) {
  const auto ends = [&](std::string_view word) { return name.ends_with(word); };
  const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
  return std::ranges::any_of(std::array{"_lock", "::lock", "Lock", "rdlock", "wrlock"}, ends) &&
         std::ranges::none_of(std::array{"with", "With", "under", "Under", "hold", "Hold"}, has);
}

// Passes over the first function's recursion.
SiteFinder::Frames from_outermost_call(SiteFinder::Frames frames) {
  return frames.last(std::find(frames.rbegin(), frames.rend(), frames.front()) - frames.rbegin() +
                     1);
}

}  // namespace

bool is_plumbing(const Stacks::Function& function) {
  return kind_of(function) > CodeKind::kLibrary || wraps_allocator(function.name);
}

SiteFinder::SiteFinder(const Stacks& stacks, Blame blame, std::size_t column)
    : stacks_(stacks), blame_(blame) {
  functions_.reserve(stacks.functions.size());
  for (const Stacks::Function& function : stacks.functions) {
    const bool mentions_allocation = own_name(function.name).find("lloc") != kNowhere;
    functions_.push_back(
        {.is_plumbing = profpack::is_plumbing(function),
         .is_named = has_name(function.name),
         .may_allocate = mentions_allocation && kind_of(function) <= CodeKind::kLibrary});
  }
  if (blame != Blame::kWork) count_callers();
  const bool may_have_pool = std::ranges::any_of(functions_, &Function::may_allocate);
  if (blame == Blame::kMemory && may_have_pool) find_shared_callers(column);
}

void SiteFinder::count_callers() {
  for (const Stacks::Sample& sample : stacks_.samples) {
    std::vector<std::uint32_t>* callers = nullptr;
    for (const std::uint32_t frame : sample.frames) {
      const bool recurses = callers == &functions_[frame].callers;
      if (is_plumbing(frame) || recurses) continue;
      if (callers != nullptr && callers->size() < kManyCallers &&
          std::ranges::count(*callers, frame) == 0) {
        callers->push_back(frame);
      }
      callers = &functions_[frame].callers;
    }
  }
}

// A pool asks malloc for a block on behalf of whoever happens to fill the last one. So where one
// job's steps share a pool and its helpers, and no step stands out, the job is the site.
void SiteFinder::find_shared_callers(std::size_t column) {
  struct Job {
    std::map<std::uint32_t, double> steps;
    double total = 0;
    bool has_pool = false;
  };
  std::map<std::uint32_t, Job> jobs;
  for (const Stacks::Sample& sample : stacks_.samples) {
    const Climb step = climb(sample.frames);
    const Frames caller = step.passed_helper ? from_named_caller(step.frames) : Frames{};
    if (from_caller(caller).empty()) continue;  // main is no answer
    Job& job = jobs[caller.front()];
    job.steps[step.frames.front()] = 0;
    job.has_pool = job.has_pool || step.passed_pool;
  }
  // A step weighs all that lies beneath it, since chance decides which of its callees look shared.
  for (const Stacks::Sample& sample : stacks_.samples) {
    const double value = std::abs(static_cast<double>(sample.values[column]));
    Frames step = climb(sample.frames).frames;
    for (Frames caller; !(caller = from_named_caller(step)).empty(); step = caller) {
      const auto job = jobs.find(caller.front());
      if (job == jobs.end() || !job->second.steps.contains(step.front())) continue;
      job->second.steps[step.front()] += value;
      job->second.total += value;
      break;
    }
  }
  for (const auto& [caller, job] : jobs) {
    const double most = std::ranges::max(job.steps | std::views::values);
    if (!job.has_pool || most >= kLionsShare * job.total) continue;
    for (const auto& [step, value] : job.steps) charged_to_[step] = caller;
  }
}

bool SiteFinder::is_helper(std::uint32_t function) const {
  const bool is_shared = functions_[function].callers.size() == kManyCallers;
  const std::string& name = stacks_.functions[function].name;
  if (blame_ != Blame::kHolding)
    return is_shared || (blame_ == Blame::kWaiting && only_locks(name));
  return only_unlocks(name) || (is_shared && wraps_lock(name));
}

// Empty if only plumbing follows the first frame.
SiteFinder::Frames SiteFinder::from_caller(Frames frames) const {
  if (frames.empty()) return {};
  return {std::find_if_not(frames.begin() + 1, frames.end(),
                           [&](std::uint32_t frame) { return is_plumbing(frame); }),
          frames.end()};
}

SiteFinder::Frames SiteFinder::from_named_caller(Frames frames) const {
  Frames caller = from_caller(frames);
  while (!caller.empty() && !is_named(caller.front())) caller = from_caller(caller);
  return caller;
}

// A name stands for the unnamed code just beneath it, unless that is another module's: an event
// loop is not to blame for its callbacks.
SiteFinder::Frames SiteFinder::from_name(Frames frames) const {
  const std::string& module = stacks_.functions[frames.front()].module;
  Frames named = frames;
  for (std::size_t passed = 0; passed <= kMostUnnamedFrames; ++passed) {
    if (named.empty() || stacks_.functions[named.front()].module != module) break;
    if (is_named(named.front())) return named;
    named = from_caller(named);
  }
  return frames;
}

SiteFinder::Frames SiteFinder::from_own_code(Frames frames) const {
  const auto site =
      std::ranges::find_if(frames, [&](std::uint32_t frame) { return !is_plumbing(frame); });
  return site == frames.end() ? frames : frames.subspan(site - frames.begin());
}

// Whether the first frame, which calls malloc, is itself called by an allocator.
bool SiteFinder::is_inside_pool(Frames frames) const {
  const Function& caller = functions_[frames[1]];
  return caller.may_allocate &&
         (caller.is_plumbing || !is_named(frames[0]) || is_helper(frames[0]));
}

SiteFinder::Climb SiteFinder::climb(Frames frames) const {
  Climb start{from_own_code(frames)};
  if (blame_ == Blame::kWork || frames.empty() || is_plumbing(start.frames.front())) return start;
  const Frames caller = from_caller(start.frames);
  if (blame_ == Blame::kWaiting && !caller.empty() && is_helper(caller.front())) {
    start.frames = caller;
  } else if (blame_ == Blame::kMemory && !caller.empty() && is_inside_pool(start.frames)) {
    const bool is_pools_entry = functions_[caller.front()].may_allocate;
    start.frames = is_pools_entry && !from_caller(caller).empty() ? from_caller(caller) : caller;
    start.passed_pool = true;
  }
  start.frames = from_name(start.frames);

  // Above a pool, where the frames that reach malloc are an accident, less makes a helper.
  const auto is_passed = [&](std::uint32_t frame) {
    const Function& function = functions_[frame];
    const bool is_near_pool =
        start.passed_pool || (blame_ == Blame::kMemory && function.may_allocate);
    return is_helper(frame) || (is_near_pool && function.callers.size() > 1);
  };
  // Everything runs under main, or under a thread's first function, so a helper says more.
  const auto has_better_caller = [&](Frames helper) {
    const Frames above = from_caller(helper);
    if (above.empty()) return false;
    const bool is_root =
        from_caller(above).empty() || own_name(stacks_.functions[above.front()].name) == "main";
    return !is_root || blame_ != Blame::kMemory || functions_[helper.front()].may_allocate;
  };
  Climb site = start;
  std::vector<std::uint32_t> helpers;
  while (is_passed(site.frames.front()) && has_better_caller(site.frames)) {
    if (std::ranges::count(helpers, site.frames.front()) == 0) {
      if (helpers.size() == kMostHelpers) return start;
      helpers.push_back(site.frames.front());
    }
    if (site.passed_pool) site.frames = from_outermost_call(site.frames);
    if (!from_caller(site.frames).empty()) site.frames = from_name(from_caller(site.frames));
    site.passed_helper = true;
  }
  return site;
}

SiteFinder::Frames SiteFinder::from_site(Frames frames) const {
  const Frames site = climb(frames).frames;
  const auto job = site.empty() ? charged_to_.end() : charged_to_.find(site.front());
  if (job == charged_to_.end()) return site;
  const Frames caller = from_named_caller(site);
  return !caller.empty() && caller.front() == job->second ? caller : site;
}

FrameLine::FrameLine(std::string_view line) : name(line) {
  const std::size_t start = line.rfind(" (");
  if (start == kNowhere || !line.ends_with(')') || line.find(':', start) == kNowhere) return;
  name = line.substr(0, start);
  place = line.substr(start);
}

bool FrameLine::is_plumbing() const { return profpack::is_plumbing({std::string{name}}); }

StackLines::StackLines(const manifest::Finding::Evidence& evidence)
    : vector(evidence.stack().begin(), evidence.stack().end()) {
  if (evidence.has_site() && evidence.site() < size()) set_site(evidence.site());
}

std::size_t StackLines::site() const {
  if (site_from_root_ > 0 && site_from_root_ <= size()) return size() - site_from_root_;
  const auto found = std::ranges::find_if(
      *this, [](const std::string& line) { return !FrameLine{line}.is_plumbing(); });
  return found == end() ? 0 : found - begin();
}

bool StackLines::is_plumbing(std::size_t index) const {
  const std::size_t own = site();
  return index < own || (index > own && FrameLine{at(index)}.is_plumbing());
}

std::string site_of(const StackLines& lines) {
  return lines.empty() ? "an unknown place" : short_name(FrameLine{lines[lines.site()]}.name);
}

}  // namespace profpack
