#include "collectors/linux/perf_event.h"

#include <asm/perf_regs.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <climits>
#include <cstring>
#include <numeric>

#include "collectors/linux/process.h"
#include "collectors/linux/rights.h"
#include "collectors/linux/time_namespace.h"

namespace profpack::perf {
namespace {

using unwind::Cursor;
using unwind::MemoryView;
using unwind::page_bytes;

constexpr std::size_t kSmallestRing = std::size_t{64} * 1024;
constexpr std::size_t kLargestMappedRecord = PATH_MAX + 256;

#if defined(__x86_64__)
constexpr std::array<unsigned, unwind::kRegisterCount> kDwarfOrder{
    PERF_REG_X86_AX,  PERF_REG_X86_DX,  PERF_REG_X86_CX,  PERF_REG_X86_BX,  PERF_REG_X86_SI,
    PERF_REG_X86_DI,  PERF_REG_X86_BP,  PERF_REG_X86_SP,  PERF_REG_X86_R8,  PERF_REG_X86_R9,
    PERF_REG_X86_R10, PERF_REG_X86_R11, PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14,
    PERF_REG_X86_R15, PERF_REG_X86_IP};
#elif defined(__aarch64__)
static_assert(PERF_REG_ARM64_SP == unwind::kSp && PERF_REG_ARM64_PC == unwind::kPc);
constexpr auto kDwarfOrder = [] {
  std::array<unsigned, unwind::kRegisterCount> order{};
  std::iota(order.begin(), order.end(), 0);
  return order;
}();
#endif

constexpr std::uint64_t kRegisterMask = [] {
  std::uint64_t mask = 0;
  for (const unsigned bit : kDwarfOrder) mask |= std::uint64_t{1} << bit;
  return mask;
}();

UniqueFd open(perf_event_attr& event, pid_t tid, int cpu) {
  return UniqueFd{
      static_cast<int>(syscall(SYS_perf_event_open, &event, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC))};
}

// This event comes after the fault, so that it knows the size of the page.
UniqueFd open_for_faults(perf_event_attr& event, const EventOptions& options, pid_t tid, int cpu) {
  event.config = PERF_COUNT_SW_PAGE_FAULTS_MIN;
  event.freq = 1;
  event.sample_freq = allowed_hz(options.period);
  event.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD;
  event.exclude_callchain_kernel = 1;
  if (tells_page_sizes()) event.sample_type |= PERF_SAMPLE_DATA_PAGE_SIZE;
  return open(event, tid, cpu);
}

Clock::time_point read_time(Cursor& in) {
  return ForeignClock::of_kernel().time_of(in.fixed<std::uint64_t>());
}

std::string read_text(Cursor& in) {
  std::string text;
  for (char letter = in.fixed<char>(); letter != '\0'; letter = in.fixed<char>()) text += letter;
  return text;
}

// The kernel writes registers in the order of their bits in the mask.
unwind::Registers read_registers(Cursor& in) {
  const auto written = in.fixed<std::array<std::uint64_t, unwind::kRegisterCount>>();
  std::array<std::uint64_t, unwind::kRegisterCount> values{};
  std::ranges::transform(kDwarfOrder, values.begin(), [&](unsigned bit) {
    return written[std::popcount(kRegisterMask & ((std::uint64_t{1} << bit) - 1))];
  });
  return unwind::Registers{values};
}

Record parse_sample(const MemoryView& record, Cursor& in, const perf_event_header& header,
                    bool is_fault) {
  Sample sample;
  sample.is_in_kernel = (header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
  sample.pid = in.fixed<pid_t>();
  sample.tid = in.fixed<pid_t>();
  const auto time = read_time(in);
  if (is_fault) sample.address = in.fixed<std::uint64_t>();
  sample.event_id = in.fixed<std::uint64_t>();
  if (is_fault) sample.period = in.fixed<std::uint64_t>();
  for (auto count = in.fixed<std::uint64_t>(); count > 0 && in.ok(); --count) {
    const auto address = in.fixed<std::uint64_t>();
    if (address < PERF_CONTEXT_MAX) sample.kernel_frames.push_back(address);
  }
  const auto abi = in.fixed<std::uint64_t>();
  if (abi == PERF_SAMPLE_REGS_ABI_NONE) return {time, std::move(sample)};
  const unwind::Registers registers = read_registers(in);
  // Of a 32-bit thread, only the program counter means the same.
  sample.registers =
      abi == PERF_SAMPLE_REGS_ABI_64 ? registers : unwind::Registers{registers.pc(), 0};

  const auto reserved = in.fixed<std::uint64_t>();
  const std::uint64_t stack_at = in.address();
  in.skip(reserved);
  const auto copied = std::min(in.fixed<std::uint64_t>(), reserved);
  if (record.holds(stack_at, copied)) {
    sample.stack = {registers.sp(), registers.sp() + copied, record.data + stack_at};
  }
  if (is_fault && tells_page_sizes()) sample.page_bytes = in.fixed<std::uint64_t>();
  return {time, std::move(sample)};
}

Mapped parse_mapped(Cursor& in) {
  const auto [pid, tid] = in.fixed<std::array<pid_t, 2>>();
  const auto [start, size, offset] = in.fixed<std::array<std::uint64_t, 3>>();
  const auto [device_major, device_minor] = in.fixed<std::array<std::uint32_t, 2>>();
  const auto [inode, generation] = in.fixed<std::array<std::uint64_t, 2>>();
  const auto [protection, flags] = in.fixed<std::array<std::uint32_t, 2>>();
  return {pid,
          {.start = start,
           .end = start + size,
           .file_offset = inode != 0 ? offset : 0,
           .device = makedev(device_major, device_minor),
           .inode = inode,
           .is_executable = (protection & PROT_EXEC) != 0,
           .path = std::string{without_deleted_suffix(read_text(in))}}};
}

}  // namespace

bool tells_page_sizes() {
  static const bool does = kernel_is_at_least("5.11");
  return does;
}

UniqueFd open_event(const EventOptions& options, pid_t tid, int cpu) {
  perf_event_attr event{};
  event.size = sizeof event;
  event.type = PERF_TYPE_SOFTWARE;
  event.config = PERF_COUNT_SW_CPU_CLOCK;
  event.sample_period = options.period.count();
  event.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CALLCHAIN |
                      PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  event.sample_regs_user = kRegisterMask;
  event.sample_stack_user = options.stack_bytes;
  event.disabled = 1;
  event.exclude_hv = 1;
  event.exclude_idle = tid == kAnyThread;
  event.exclude_callchain_user = 1;
  event.sample_id_all = 1;
  event.use_clockid = 1;
  event.clockid = CLOCK_MONOTONIC;
  event.exclude_kernel = !options.with_kernel;
  event.exclude_callchain_kernel = !options.with_kernel;  // newer kernels refuse it otherwise
  event.context_switch = options.with_switches;
  event.enable_on_exec = options.starts_at_exec;
  if (options.follows_process) {
    event.mmap = event.mmap2 = event.comm = event.comm_exec = event.task = 1;
    event.inherit = tid != kAnyThread;
  }
  return options.samples_faults ? open_for_faults(event, options, tid, cpu) : open(event, tid, cpu);
}

UniqueFd open_anchor(pid_t tid) {
  perf_event_attr event{
      .type = PERF_TYPE_SOFTWARE, .size = sizeof event, .config = PERF_COUNT_SW_DUMMY};
  event.disabled = event.exclude_kernel = event.exclude_hv = 1;
  return open(event, tid, -1);
}

std::uint64_t allowed_hz(Duration period) {
  const auto limit = read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate");
  return std::min<std::uint64_t>(1s / period, number_after(limit.value_or(""), "").value_or(1000));
}

Obstacle explain_refusal(int error, bool with_kernel) {
  if (error == EMFILE || error == ENFILE) {
    return {"perf events need a descriptor for each thread and CPU, and the limit was reached",
            "raise it with ulimit -n"};
  }
  const std::string reason = fmt::format("perf events {}are refused ({})",
                                         with_kernel ? "in the kernel " : "", error_text(error));
  const Rights rights = Rights::own();
  return {reason, error == EACCES ? rights.remedy_for_perf(with_kernel)
                                  : rights.remedy_for_filtered_perf()};
}

void bridge_untouched_stack(pid_t tid, std::uint64_t sp) {
  constexpr std::size_t kPageBytes = 4096;  // the smallest that a kernel has
  constexpr std::size_t kPages = kMaxStackBytes / kPageBytes;
  std::array<char, kPages> ignored;
  const iovec local{ignored.data(), ignored.size()};
  // Each read ends at the stack's own end, or at its guard page.
  for (const std::uint64_t step : {kPageBytes, -kPageBytes}) {
    std::array<iovec, kPages> pages{};
    std::uint64_t address = sp;
    for (iovec& page : pages) page = {reinterpret_cast<void*>(address += step), 1};
    process_vm_readv(tid, &local, 1, pages.data(), pages.size(), 0);
  }
}

Record parse_record(std::span<const std::byte> bytes, bool has_faults) {
  const auto record = MemoryView::of(bytes);
  Cursor in{record, 0};
  const auto header = in.fixed<perf_event_header>();
  if (header.type == PERF_RECORD_SAMPLE) return parse_sample(record, in, header, has_faults);

  // All other records end with the thread, the time and the event's id.
  Cursor trailer{record, bytes.size() - 2 * sizeof(std::uint64_t)};
  const auto time = read_time(trailer);
  switch (header.type) {
    case PERF_RECORD_MMAP2: {
      Mapped mapped = parse_mapped(in);
      if (mapped.mapping.start >= mapped.mapping.end) return {time};
      return {time, std::move(mapped)};
    }
    case PERF_RECORD_COMM: {
      const auto [pid, tid] = in.fixed<std::array<pid_t, 2>>();
      return {time,
              Renamed{pid, tid, read_text(in), (header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0}};
    }
    case PERF_RECORD_FORK: return {time, in.fixed<Forked>()};
    case PERF_RECORD_EXIT: {
      const auto task = in.fixed<Forked>();
      return {time, Exited{task.pid, task.tid}};
    }
    case PERF_RECORD_SWITCH: {
      const auto [pid, tid] = in.fixed<std::array<pid_t, 2>>();
      return {time, Switched{pid, tid, (header.misc & PERF_RECORD_MISC_SWITCH_OUT) != 0,
                             (header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) != 0}};
    }
    case PERF_RECORD_LOST: return {time, Lost{in.fixed<std::array<std::uint64_t, 2>>()[1]}};
    default: return {time};
  }
}

Ring::Ring(const UniqueFd& event, std::size_t bytes, bool has_faults)
    : capacity_(std::bit_floor(bytes)), has_faults_(has_faults) {
  errno = ENOMEM;
  for (; capacity_ >= kSmallestRing; capacity_ /= 2) {
    mapping_ =
        mmap(nullptr, page_bytes() + capacity_, PROT_READ | PROT_WRITE, MAP_SHARED, event.get(), 0);
    if (mapping_ != MAP_FAILED) return;
  }
  throw Unavailable{
      fmt::format("no buffer for perf events could be mapped ({})", error_text(errno)),
      "raise the locked-memory limit with ulimit -l"};
}

Ring::~Ring() { munmap(mapping_, page_bytes() + capacity_); }

const Record* Ring::front() {
  if (front_) return &*front_;
  auto& control = *static_cast<perf_event_mmap_page*>(mapping_);
  if (std::atomic_ref{control.data_head}.load(std::memory_order_acquire) == control.data_tail) {
    return nullptr;
  }
  const std::span data{static_cast<const std::byte*>(mapping_) + page_bytes(), capacity_};
  std::span rest = data.subspan(control.data_tail % capacity_);
  perf_event_header header{};
  std::memcpy(&header, rest.data(), sizeof header);  // records are aligned, so this never wraps
  front_size_ = header.size;
  if (front_size_ > rest.size()) {
    unwrapped_.assign(rest.begin(), rest.end());
    const auto wrapped = data.first(front_size_ - rest.size());
    unwrapped_.insert(unwrapped_.end(), wrapped.begin(), wrapped.end());
    rest = unwrapped_;
  }
  return &front_.emplace(parse_record(rest.first(front_size_), has_faults_));
}

void Ring::pop() {
  auto& control = *static_cast<perf_event_mmap_page*>(mapping_);
  const std::uint64_t head = std::atomic_ref{control.data_head}.load(std::memory_order_acquire);
  if (is_at_gap()) gaps_.pop_front();
  const bool is_full = capacity_ - (head - control.data_tail) < kLargestMappedRecord;
  if (is_full && (gaps_.empty() || gaps_.back() != head)) gaps_.push_back(head);
  std::atomic_ref{control.data_tail}.store(control.data_tail + front_size_,
                                           std::memory_order_release);
  front_.reset();
}

bool Ring::is_at_gap() const {
  return !gaps_.empty() && gaps_.front() == static_cast<perf_event_mmap_page*>(mapping_)->data_tail;
}

OneSample::OneSample(pid_t tid) {
  for (const bool with_kernel : {true, false}) {
    if (!event_) event_ = open_event({.period = 50us, .with_kernel = with_kernel}, tid, -1);
  }
  if (!event_) return;
  try {
    ring_.emplace(event_, kSmallestRing);
    ioctl(event_.get(), PERF_EVENT_IOC_REFRESH, 1);
  } catch (const Unavailable&) {
    event_ = {};
  }
}

const Sample* OneSample::poll() {
  if (!ring_) return nullptr;
  for (const Record* record = nullptr; (record = ring_->front()) != nullptr; ring_->pop()) {
    if (const auto* sample = std::get_if<Sample>(&record->body)) return sample;
  }
  return nullptr;
}

}  // namespace profpack::perf
