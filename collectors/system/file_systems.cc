#include "collectors/system/file_systems.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "collectors/base/task.h"
#include "collectors/system/system_facts.h"

namespace profpack {
namespace {

using Room = FileSystem::Room;

constexpr Duration kPatience = 500ms;
constexpr std::size_t kMostFileSystems = 32;

// The kernel writes a space, a tab, a line break and a backslash in octal.
std::string unescaped(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto code = text.starts_with('\\') && text.size() >= 4
                          ? parse_number<unsigned char>(text.substr(1, 3), 8)
                          : std::nullopt;
    plain += code ? static_cast<char>(*code) : text.front();
    text.remove_prefix(code ? 4 : 1);
  }
  return plain;
}

// Without limits if it has none, as /proc, or if the file has just been closed. O_PATH does not
// open the file, so no lease is broken and no FIFO is woken.
Room room_beside(const Process& process, int descriptor) {
  const UniqueFd file = process.open_file(fmt::format("fd/{}", descriptor), O_PATH);
  struct statvfs status{};
  if (!file || fstatvfs(file.get(), &status) != 0) return {};
  const std::uint64_t used = (status.f_blocks - status.f_bfree) * status.f_frsize;
  return {{used, used + status.f_bavail * status.f_frsize},
          {status.f_files - status.f_ffree, status.f_files},
          (status.f_bfree - std::min(status.f_bfree, status.f_bavail)) * status.f_frsize};
}

// An agent must not leave one more thread behind on a dead server with each capture.
std::shared_future<Room> ask_for_room(const std::string& device, std::function<Room()> ask) {
  struct Questions {
    std::mutex mutex;
    std::map<std::string, std::shared_future<Room>> by_device;
  };
  static auto* const open = new Questions;  // leaked: a stuck thread may outlive `main`
  const std::scoped_lock lock{open->mutex};
  std::erase_if(open->by_device, [](const auto& entry) {
    return entry.second.wait_for(0s) == std::future_status::ready;
  });
  auto& answer = open->by_device[device];
  if (!answer.valid()) answer = start_task<Room>("read-room", std::move(ask));
  return answer;
}

// Once a FUSE server has taken a question, not even SIGKILL ends the wait for its answer.
bool may_ask(const Mount& mount) {
  return !mount.type.starts_with("fuse") && mount.type != "virtiofs";
}

class Survey {
 public:
  void add(const std::shared_ptr<const Process>& process, const ProcessFacts& facts) {
    std::map<std::uint64_t, std::optional<Mount>> mounts;
    for (const Descriptor& file : facts.descriptor_survey.examined) {
      if (!file.is_written_file || Clock::now() > deadline_) continue;
      const std::string info = process->read(fmt::format("fdinfo/{}", file.number));
      const std::uint64_t id = number_after(info, "mnt_id:").value_or(0);
      if (!mounts.contains(id)) mounts[id] = find_mount(process->read("mountinfo"), id);
      const std::optional<Mount>& mount = mounts[id];
      if (!mount || !may_ask(*mount)) continue;
      if (asked_.size() == kMostFileSystems && !asked_.contains(mount->device)) continue;
      auto& [known, room] = asked_[mount->device];
      if (!room.valid()) {
        known = {facts.label, facts.user == 0, file.number,
                 mount->type, mount->device,   mount->point};
        room = ask_for_room(mount->device,
                            [process, fd = file.number] { return room_beside(*process, fd); });
      }
      if (file.kind == "deleted file") ++known.open_deleted_files;
    }
  }

  std::vector<FileSystem> finish() && {
    const auto last_moment = Clock::now() + kPatience;
    std::vector<FileSystem> all;
    for (auto& [device, entry] : asked_) {
      auto& [known, room] = entry;
      if (room.wait_until(last_moment) == std::future_status::ready) known.room = room.get();
      if (!known.room || known.room->bytes.limit > 0) all.push_back(std::move(known));
    }
    return all;
  }

 private:
  Clock::time_point deadline_ = Clock::now() + kPatience;
  std::map<std::string, std::pair<FileSystem, std::shared_future<Room>>> asked_;  // by device
};

}  // namespace

// 36 35 98:0 /root /point rw,noatime master:1 - ext3 /dev/root rw
std::optional<Mount> find_mount(std::string_view mountinfo, std::uint64_t id) {
  const auto words = words_of(text_after(mountinfo, fmt::format("{} ", id)), " ");
  const auto dash = std::ranges::find(words, "-");
  if (dash - words.begin() < 4 || words.end() - dash < 2) return std::nullopt;
  return Mount{std::string{words[1]}, unescaped(words[3]), std::string{dash[1]}};
}

std::vector<FileSystem> written_file_systems(const ProcessTree& tree,
                                             const std::vector<ProcessFacts>& processes) {
  std::map<pid_t, std::shared_ptr<const Process>> live;
  for (const auto& each : tree.live_members()) live[each.process->pid()] = each.process;
  Survey survey;
  for (const ProcessFacts& facts : processes) {
    if (const auto& process = live[facts.label.pid]) survey.add(process, facts);
  }
  return std::move(survey).finish();
}

}  // namespace profpack
