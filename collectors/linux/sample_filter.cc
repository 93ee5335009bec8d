#include "collectors/linux/sample_filter.h"

#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>

namespace profpack::perf {
namespace {

constexpr std::uint32_t kMostExcluded = 2048;
constexpr ino_t kInitialPidNamespace = 0xEFFFFFFC;

// The kernel refuses a request in which any unused byte is set.
int bpf(bpf_cmd command, const auto& fill) {
  std::array<std::uint64_t, sizeof(bpf_attr) / sizeof(std::uint64_t)> zeros{};
  fill(*reinterpret_cast<bpf_attr*>(zeros.data()));
  return static_cast<int>(syscall(SYS_bpf, command, zeros.data(), sizeof zeros));
}

std::uint64_t address_of(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

// A seccomp filter may answer the call by killing, so a child makes it first.
bool is_safe_to_call_bpf() {
  if (prctl(PR_GET_SECCOMP) == 0) return true;
  const auto child = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));  // with no SIGCHLD
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    syscall(SYS_bpf, BPF_MAP_CREATE, nullptr, 0);
    _exit(0);
  }
  int status = 0;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, __WCLONE)) == child && status == 0;
}

bool is_in_initial_pid_namespace() {
  struct stat own{};
  return stat("/proc/self/ns/pid", &own) == 0 && own.st_ino == kInitialPidNamespace;
}

UniqueFd make_map() {
  return UniqueFd{bpf(BPF_MAP_CREATE, [](bpf_attr& map) {
    map.map_type = BPF_MAP_TYPE_HASH;
    map.key_size = sizeof(pid_t);
    map.value_size = 1;
    map.max_entries = kMostExcluded;
  })};
}

// In C: pid = bpf_get_current_pid_tgid() >> 32; return bpf_map_lookup_elem(map, &pid) == NULL;
UniqueFd load_program(const UniqueFd& map) {
  const auto code = std::to_array<bpf_insn>({
      {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_current_pid_tgid},
      {.code = BPF_ALU64 | BPF_RSH, .dst_reg = BPF_REG_0, .imm = 32},
      {.code = BPF_STX | BPF_MEM, .dst_reg = BPF_REG_10, .src_reg = BPF_REG_0, .off = -4},
      {.code = BPF_DW, .dst_reg = BPF_REG_1, .src_reg = BPF_PSEUDO_MAP_FD, .imm = map.get()},
      {},  // the upper half of that load
      {.code = BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_2, .src_reg = BPF_REG_10},
      {.code = BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_2, .imm = -4},
      {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_map_lookup_elem},
      {.code = BPF_JMP | BPF_JEQ, .dst_reg = BPF_REG_0, .off = 2, .imm = 0},
      {.code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_0, .imm = 0},
      {.code = BPF_JMP | BPF_EXIT},
      {.code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_0, .imm = 1},
      {.code = BPF_JMP | BPF_EXIT},
  });
  return UniqueFd{bpf(BPF_PROG_LOAD, [&](bpf_attr& program) {
    program.prog_type = BPF_PROG_TYPE_PERF_EVENT;
    program.insns = address_of(code.data());
    program.insn_cnt = code.size();
    program.license = address_of("");
  })};
}

}  // namespace

std::unique_ptr<SampleFilter> SampleFilter::load() {
  static const bool is_possible = is_in_initial_pid_namespace() && is_safe_to_call_bpf();
  UniqueFd map = is_possible ? make_map() : UniqueFd{};
  UniqueFd program = map ? load_program(map) : UniqueFd{};
  return program ? std::make_unique<SampleFilter>(std::move(map), std::move(program)) : nullptr;
}

bool SampleFilter::attach_to(const UniqueFd& event) const {
  return ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, program_.get()) == 0;
}

void SampleFilter::exclude(pid_t pid) {
  if (excluded_.size() == kMostExcluded) include_all();  // most of them have ended by now
  if (!excluded_.insert(pid).second) return;
  bpf(BPF_MAP_UPDATE_ELEM, [&](bpf_attr& entry) {
    entry.map_fd = map_.get();
    entry.key = entry.value = address_of(&pid);
  });
}

void SampleFilter::include(pid_t pid) {
  if (excluded_.erase(pid) == 0) return;
  bpf(BPF_MAP_DELETE_ELEM, [&](bpf_attr& entry) {
    entry.map_fd = map_.get();
    entry.key = address_of(&pid);
  });
}

void SampleFilter::include_all() {
  while (!excluded_.empty()) include(*excluded_.begin());
}

}  // namespace profpack::perf
