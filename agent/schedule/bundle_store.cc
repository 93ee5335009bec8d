#include "agent/schedule/bundle_store.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/formats/gzip.h"
#include "agent/report/facts.h"
#include "agent/schedule/outbox.h"
#include "agent/schedule/stored_bundle.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr Duration kRunPatience = 50ms;
constexpr Duration kLongestOverlap = 1min;
constexpr Duration kWritePatience = 30s;

Retention retention_of(const StoreOptions& options) {
  Retention limits;
  if (options.keep) limits.keep = parse_count(*options.keep, "--keep", 1, 1'000'000'000);
  if (options.max_age) limits.max_age = parse_duration(*options.max_age, "--max-age", 24h * 36'500);
  if (options.max_size) limits.max_bytes = parse_size(*options.max_size, "--max-size", 1ULL << 60);
  if (limits.max_age == 0ns || limits.max_bytes == 0) {
    throw BadInput{
        fmt::format("{}: 0 would remove every earlier bundle; for no limit, leave it out",
                    limits.max_bytes == 0 ? "--max-size" : "--max-age")};
  }
  if (limits.has_limit() && !options.dir && !options.file) {
    const char* first_other = limits.max_age ? "--max-age" : "--max-size";
    throw BadInput{fmt::format("{} prunes a folder; name it with --dir",
                               limits.keep ? "--keep" : first_other)};
  }
  return options.dir ? limits : Retention{};
}

void make_folder(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (mkdir(made.c_str(), 0700) == 0) continue;
    const int error = errno;
    if (std::error_code ignored; fs::is_directory(made, ignored)) continue;
    throw std::runtime_error{
        fmt::format("cannot make the folder {}: {}; choose another --dir", made.string(),
                    error == EEXIST ? "it exists and is not a folder" : error_text(error))};
  }
}

fs::path prepared_folder(const StoreOptions& options) {
  if (!options.dir) return {};
  if (options.dir->empty()) throw BadInput{"--dir: it is empty; give a folder"};
  make_folder(*options.dir);
  clear_leftovers(*options.dir);
  return *options.dir;
}

// A last bundle is named after its end: by its start, --max-age would prune it at once.
std::string name_in_folder(manifest::Manifest manifest) {
  if (manifest.has_death()) manifest.set_start(manifest.end());
  return default_file_name(manifest);
}

// The process's user now, since a daemon may have been captured before it dropped root.
std::optional<uid_t> present_user(const StoredBundle& bundle) {
  const auto process = bundle.mark.user == 0 ? Process::open(bundle.pid) : nullptr;
  const auto stat = process ? process->stat() : std::nullopt;
  const auto rights = process ? process->credentials() : std::nullopt;
  if (!stat || !rights) return bundle.mark.user;
  const bool is_same = process_start_time(stat->start_ticks).time_since_epoch() < bundle.modified;
  return is_same ? rights->user : bundle.mark.user;
}

}  // namespace

std::optional<uid_t> usual_user(const fs::path& folder, std::string_view target_name) try {
  std::vector<StoredBundle> bundles = stored_bundles(folder, short_hash(target_name));
  std::erase_if(bundles, [](const StoredBundle& bundle) { return !bundle.mark.is_by_name; });
  const auto latest = std::ranges::max_element(bundles, {}, &StoredBundle::modified);
  return latest != bundles.end() ? present_user(*latest) : std::nullopt;
} catch (const fs::filesystem_error&) {
  return std::nullopt;  // there is no folder yet
}

std::string lasting_name(const TargetSpec& target) {
  if (target.pidfile) return "pidfile " + fs::absolute(*target.pidfile).lexically_normal().string();
  if (target.cgroup) return "cgroup " + *target.cgroup;
  if (const auto& unit = target.unit) {
    return "unit " + (unit->ends_with(".service") ? unit->substr(0, unit->rfind('.')) : *unit);
  }
  std::string name = target.pid_or_name.value_or("");
  const auto process = Process::open(parse_number<pid_t>(name).value_or(0));
  const auto stat = process ? process->thread_stat(process->pid()) : std::nullopt;
  return stat ? stat->name : name;
}

BundleStore::BundleStore(const StoreOptions& options, std::string_view target_name)
    : key_(short_hash(target_name)),  // not the name, since the mark travels with the bundle
      retention_(retention_of(options)),
      folder_(prepared_folder(options)),
      destination_(options.dir ? Destination{folder_} : Destination{options.file, options.force}) {
  const auto url = upload_url(options);
  if (!url) return;
  if (options.file == "-") throw BadInput{"--upload sends a file; give -o a name instead of -"};
  // Bundles with their default names wait in the current folder too.
  const fs::path queue = options.dir ? folder_ : fs::path{options.file ? "" : "."};
  outbox_ = std::make_shared<Outbox>(*url, queue, key_, retention_.text());
}

std::unique_ptr<LockFile> BundleStore::claim(std::string_view work) const {
  if (folder_.empty()) return nullptr;
  const std::string job = short_hash(fmt::format("{} {} {}", key_, retention_.text(), work));
  auto lock = std::make_unique<LockFile>(folder_, job + "-run", kRunPatience);
  // Runs that start within a minute are separate cron entries, however alike, so both go ahead.
  if (!*lock && lock->age() >= kLongestOverlap) {
    throw std::runtime_error{fmt::format(
        "the same capture into {} began {} ago and is still running, so this one is skipped; "
        "wait for it, or shorten --cpu",
        folder_.string(), about_duration(lock->age()))};
  }
  return lock;
}

BundleStore::Saved BundleStore::save(const Bundle& bundle, const TargetUser& user) {
  const manifest::Manifest& manifest = bundle.manifest;
  const Mark mark{.target_key = key_,
                  .cause_kind = manifest.cause().kind(),
                  .limits = retention_.text(),
                  .user = folder_.empty() ? std::nullopt : std::optional{user.uid},
                  .is_by_name = !folder_.empty() && user.is_by_name,
                  .has_failed = !failure_of(manifest).empty(),
                  .upload_key = outbox_ ? outbox_->upload_key() : ""};
  const std::string archive =
      destination_.compression() == Compression::kGzip
          ? gzip(write_archive(bundle.entries, Compression::kNone), mark.text())
          : write_archive(bundle.entries, destination_.compression());
  const std::scoped_lock lock{saving_};
  if (folder_.empty()) return {destination_.write(archive, default_file_name(manifest))};

  make_folder(folder_);  // an agent can outlive a clean-up
  clear_leftovers(folder_);
  // Writers take turns, so that the files' modification times give their order.
  const LockFile turn{folder_, key_ + "-write", kWritePatience};
  return {destination_.write(archive, name_in_folder(manifest)), manifest.processes(0).name()};
}

Pruned BundleStore::prune(const Saved& newest, Unsent unsent) const {
  if (!retention_.has_limit() || !newest.path) return {};
  try {
    // Two writers that pruned at once could each remove the other's new bundle.
    const LockFile turn{folder_, key_ + "-write", kWritePatience};
    if (!turn) throw std::runtime_error{"another profpack is stuck writing there"};
    return profpack::prune(*newest.path, key_, newest.process_name, retention_, unsent);
  } catch (const std::exception& error) {
    return {.troubles = {fmt::format("cannot prune {}: {}", folder_.string(), error.what())}};
  }
}

bool BundleStore::deliver(const Saved& newest, const std::stop_token& cancel, const Log& log) {
  const bool is_sent = !outbox_ || !newest.path || outbox_->send_now(*newest.path, cancel, log);
  const Pruned pruned = prune(newest, Unsent::kDropped);
  for (const std::string& trouble : pruned.troubles) log.error(trouble);
  for (const std::string& event : pruned.events) log.event(event);
  return is_sent && !pruned.met_unsent;
}

}  // namespace profpack
