// What the probe takes from a libc that not every libc has.
//
// One LD_PRELOAD is inherited by programs of any kind, and a loader ends a program whose preloaded
// library it cannot link. So the probe asks for no symbol versions, and imports only what every
// libc has, or weakly. All else it looks up when needed, with `call_libc`.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/single_threaded.h>

#pragma weak _dl_find_object
#pragma weak _r_debug
#pragma weak __libc_single_threaded
#pragma weak getauxval

// NOLINTNEXTLINE(bugprone-reserved-identifier): musl's name for its _r_debug
extern "C" [[gnu::weak, gnu::visibility("default")]] r_debug* _dl_debug_addr;

namespace profpack::probe {

// glibc 2.35 or later. With any other, the probe only forwards.
inline bool is_libc_supported() { return &_dl_find_object != nullptr; }

// The program, at the head of the loader's list.
inline const link_map* first_module() {
  return &_r_debug != nullptr ? _r_debug.r_map : _dl_debug_addr->r_map;
}

}  // namespace profpack::probe
