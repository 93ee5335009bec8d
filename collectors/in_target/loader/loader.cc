// The loader: the code that `--inject` writes into a target, to dlopen the probe on a borrowed
// thread with signals blocked. It links against nothing, and finishes even if profpack has died.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "collectors/region/direct_call.h"
#include "collectors/region/load_request.h"

namespace profpack::loader {

// The linker script places these.
extern "C" [[gnu::visibility("hidden")]] LoadRequest request;
extern "C" [[gnu::visibility("hidden")]] const char probe_file;

namespace {

constexpr std::int64_t kLockPatienceNs = 2'000'000;
constexpr std::int64_t kLongestForkWaitNs = 100'000'000;

std::int64_t now_ns() {
  timespec now{};
  direct_call(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Returns the end of the copy.
char* copy(const char* text, char* to, const char* limit) {
  while (*text != '\0' && to + 1 < limit) *to++ = *text++;
  *to = '\0';
  return to;
}

class Path {
 public:
  Path& operator<<(const char* text) {
    end_ = copy(text, end_, bytes_.end());
    return *this;
  }
  Path& operator<<(long number) {
    if (number >= 10) *this << number / 10;
    const std::array<char, 2> digit{static_cast<char>('0' + number % 10)};
    return *this << digit.data();
  }
  [[nodiscard]] const char* text() const { return bytes_.data(); }

 private:
  std::array<char, 96> bytes_{};
  char* end_ = bytes_.data();
};

void note_first_error(const char* text) {
  if (text != nullptr && request.error[0] == '\0') {
    copy(text, request.error.begin(), request.error.end());
  }
}

const char* last_error() {
  return request.libc.dlerror != nullptr ? request.libc.dlerror() : "its loader refused the probe";
}

link_map* open_library(const char* path) {
  void* handle = request.libc.dlopen(path, RTLD_NOW);
  if (handle == nullptr) note_first_error(last_error());
  return static_cast<link_map*>(handle);
}

link_map* fill_and_open(long fd, const Path& path) {
  const long written = direct_call(SYS_write, fd, &probe_file, request.probe_bytes);
  link_map* probe =
      std::cmp_equal(written, request.probe_bytes) ? open_library(path.text()) : nullptr;
  direct_call(SYS_close, fd);
  return probe;
}

link_map* load_from_memory() {
  Path name;
  name << "/" << region::kProbeLibrary;  // so that its mappings end in the usual file name
  const long fd = direct_call(SYS_memfd_create, name.text(), MFD_CLOEXEC);
  if (fd < 0) return nullptr;
  // The dynamic loader matches libraries by path, so use a spelling that no program would.
  link_map* probe = fill_and_open(fd, Path{} << "/proc/thread-self/./fd/./" << fd);
  // A debugger would take that path for one of its own descriptors.
  if (probe != nullptr) copy(region::kProbeLibrary, probe->l_name, probe->l_name + 24);
  return probe;
}

link_map* load_from_copy_in(const char* parent) {
  Path folder;
  Path file;
  folder << parent << request.folder_name.data();
  file << folder.text() << "/" << region::kProbeLibrary;
  if (direct_call(SYS_mkdir, folder.text(), 0700) != 0) return nullptr;
  const long fd =
      direct_call(SYS_openat, AT_FDCWD, file.text(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0500);
  link_map* probe = fd >= 0 ? fill_and_open(fd, file) : nullptr;
  direct_call(SYS_unlink, file.text());
  direct_call(SYS_rmdir, folder.text());
  return probe;
}

void* load() {
  void* probe = request.libc.dlopen(region::kProbeLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (probe == nullptr && request.installed_probe[0] != '\0') {
    probe = open_library(request.installed_probe.data());
  }
  if (probe == nullptr) probe = load_from_memory();
  if (probe == nullptr) probe = load_from_copy_in("/tmp/");
  if (probe == nullptr) probe = load_from_copy_in("/dev/shm/");
  if (probe == nullptr) probe = load_from_copy_in("/");
  return probe;
}

// A pthread_atfork handler: a child forked during a dlopen would abort at its own first dlopen.
void hold_fork_back() {
  const timespec pause{0, 50'000};
  for (;;) {
    const std::int64_t until = __atomic_load_n(&request.forks_wait_until_ns, __ATOMIC_ACQUIRE);
    if (until == 0 || now_ns() >= until) return;
    direct_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause);
  }
}

Outcome load_and_attach() {
  request.forks_wait_until_ns = now_ns() + kLongestForkWaitNs;
  request.libc.register_atfork(hold_fork_back, nullptr, nullptr, nullptr);
  void* probe = load();
  __atomic_store_n(&request.forks_wait_until_ns, 0, __ATOMIC_RELEASE);
  if (probe == nullptr) return Outcome::kFailed;

  request.error[0] = '\0';
  auto* attach =
      reinterpret_cast<region::Attach*>(request.libc.dlsym(probe, region::kAttachFunction));
  const char* error =
      attach != nullptr ? attach(&request.rates, &request.lease) : "it has an older probe already";
  note_first_error(error);
  return error == nullptr ? Outcome::kAttached : Outcome::kFailed;
}

// Gives up soon, since the holder may be waiting for a lock that this thread has. It spins, since a
// sleeper would never win against a thread that calls dlopen in a loop.
bool take(pthread_mutex_t& lock, std::int64_t until_ns) {
  for (int tries = 1; request.libc.try_lock(&lock) != 0; ++tries) {
    if (tries % 256 != 0) continue;
    if (now_ns() >= until_ns) return false;
  }
  if (lock.__data.__count == 1) return true;
  request.libc.unlock(&lock);  // this thread was inside the loader after all
  return false;
}

// Keeps only the first lock, and just checks the others: an allocator may need the list of
// modules while it holds its own lock.
bool lock_loader() {
  pthread_mutex_t* locks = request.libc.loader_locks;
  if (request.libc.try_lock == nullptr) return true;
  const std::int64_t until_ns = now_ns() + kLockPatienceNs;
  if (!take(locks[0], until_ns)) return false;
  for (int other = 1; other < request.libc.loader_lock_count; ++other) {
    if (!take(locks[other], until_ns)) {
      request.libc.unlock(&locks[0]);
      return false;
    }
    request.libc.unlock(&locks[other]);
  }
  return true;
}

bool restarts_calls(int signal) {
  std::array<std::uint64_t, 4> action{};  // the handler, and then the flags
  direct_call(SYS_rt_sigaction, signal, 0, action.data(), sizeof(std::uint64_t));
  return (action[1] & SA_RESTART) != 0;
}

void end_wait_for_pending_signals() {
  constexpr int kSyscallBytes = 2;
  std::uint64_t pending = 0;
  direct_call(SYS_rt_sigpending, &pending, sizeof pending);
  for (pending &= request.waking_signals; pending != 0; pending &= pending - 1) {
    if (request.obeys_sa_restart && restarts_calls(__builtin_ctzll(pending) + 1)) continue;
    request.saved->uc_mcontext.gregs[REG_RAX] = -EINTR;
    request.saved->uc_mcontext.gregs[REG_RIP] += kSyscallBytes;
    return;
  }
}

}  // namespace

// Returns how many bytes of the mapping must stay, since the fork handler cannot be unregistered.
extern "C" std::uint64_t run_loader() {
  const Libc& libc = request.libc;
  int& error_number = *libc.errno_location();
  const int saved_errno = error_number;
  void* unknown = nullptr;
  void*& message = libc.dlerror_from_errno == 0
                       ? unknown
                       : *reinterpret_cast<void**>(reinterpret_cast<char*>(&error_number) +
                                                   libc.dlerror_from_errno);

  Outcome outcome = Outcome::kUnderWay;
  if (lock_loader()) {
    void* saved_message = std::exchange(message, nullptr);
    outcome = load_and_attach();
    if (libc.try_lock != nullptr) libc.unlock(libc.loader_locks);
    // The last call frees what the others made.
    while (libc.dlerror != nullptr && libc.dlerror() != nullptr) {
    }
    message = saved_message;
  }
  error_number = saved_errno;
  end_wait_for_pending_signals();
  __atomic_store(&request.outcome, &outcome, __ATOMIC_RELEASE);
  return outcome == Outcome::kUnderWay ? 0 : kProbeOffset;
}

// Takes the mapping's size in r12, and in r13 the address of a `syscall; ret` outside it. The
// return address on the thread's own stack leads to the sigreturn that restores it.
static_assert(SYS_mprotect == 10 && SYS_munmap == 11 && kRequestOffset == 4096);
asm(R"(
  .section .entry, "ax"
  .globl entry
entry:
  lea request(%rip), %rdi
  lea -4096(%r12), %rsi
  mov $3, %edx             # to read and write
  mov $10, %eax
  syscall
  xor %ebp, %ebp
  test %eax, %eax
  jnz 1f
  mov %rsp, %rbx
  lea (%rdi, %rsi), %rsp
  fninit                   # the program's floating-point traps are not for this code
  push $0x1f80
  ldmxcsr (%rsp)
  pop %rax
  call run_loader
  mov %rax, %rbp
  mov %rbx, %rsp
1:
  lea entry(%rip), %rdi
  add %rbp, %rdi
  mov %r12, %rsi
  sub %rbp, %rsi
  mov $11, %eax
  jmp *%r13
  .text
)");

}  // namespace profpack::loader
