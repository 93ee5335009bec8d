#pragma once

namespace profpack::probe::engine {

// A preloaded tcmalloc breaks a program that has another full copy of it, that has a sanitizer, or
// that calls jemalloc's own functions. `run` cannot foresee what a script will start, so such a
// program is started again without it, before any of its code has run.
// `preloads` is the value of LD_PRELOAD, inside `environment`; or null.
void restart_if_tcmalloc_clashes(char* preloads, char** argv, char** environment);

}  // namespace profpack::probe::engine
