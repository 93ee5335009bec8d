// The probe grows its region by remapping zero bytes of it, which qemu-user refuses. Loaded behind
// the probe, this maps the whole file at the outset, and answers with what is there already.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdio>

namespace {

using SystemCall = long (*)(long, long, long, long, long, long, long);
SystemCall real_call = nullptr;
long start = 0;
long size = 0;

}  // namespace

extern "C" long syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (real_call == nullptr) real_call = reinterpret_cast<SystemCall>(dlsym(RTLD_NEXT, "syscall"));
  if (number == SYS_mmap && d == MAP_SHARED) {
    size = real_call(SYS_lseek, e, 0, SEEK_END, 0, 0, 0);
    return start = real_call(number, a, size, c, d, e, f);
  }
  if (a >= start && a < start + size) {
    if (number == SYS_mremap && b == 0) return a;
    if (number == SYS_munmap) return a == start ? real_call(number, start, size, 0, 0, 0, 0) : 0;
  }
  return real_call(number, a, b, c, d, e, f);
}

// The probe passes over other libraries for its own calls. By this name it knows libc.
extern "C" const char* gnu_get_libc_version() {
  return reinterpret_cast<const char* (*)()>(dlsym(RTLD_NEXT, "gnu_get_libc_version"))();
}
