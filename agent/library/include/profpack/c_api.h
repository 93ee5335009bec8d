/* profpack's C API, which is the library's stable ABI. Include <profpack/profpack.h> for it.
 *
 * Every call is thread-safe, and none is a cancellation point. Only profpack_cancel_request may be
 * called from a signal handler. No failure ends the program: each is returned as a status.
 *
 * The ABI only grows. A struct that starts with `size` may gain members at its end, so fill it from
 * its _INIT macro. Enumerations may gain values. */
#ifndef PROFPACK_C_API_H_
#define PROFPACK_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using,performance-enum-size): this is C */

typedef enum profpack_status {
  PROFPACK_OK = 0,
  PROFPACK_FAILED = 1,      /* for a reason that is none of those below */
  PROFPACK_BAD_INPUT = 2,   /* an argument, an option or a flag makes no sense */
  PROFPACK_NOT_FOUND = 3,   /* no profile has that name */
  PROFPACK_UNAVAILABLE = 4, /* this process or this machine cannot give the profile */
  PROFPACK_NO_SIDECAR = 5,  /* the sidecar could not start, has died or does not answer */
  PROFPACK_CANNOT_WRITE = 6 /* a profile's file */
} profpack_status;

/* The cause and the cure of this thread's latest failure. Valid until its next call. */
const char* profpack_last_error(void);

/* Of the library that is loaded, such as "0.1.0". */
const char* profpack_version(void);

/* A result, which the caller frees. A NUL follows its last byte. After a failure it is empty. */
typedef struct profpack_buffer {
  char* data;
  size_t size;
} profpack_buffer;

void profpack_buffer_free(profpack_buffer* buffer);

/* Sampling rates. 0 turns a profile off. These calls need no sidecar. */

typedef enum profpack_rate {
  PROFPACK_HEAP_BYTES = 0,    /* the mean distance between heap samples; 1 records all */
  PROFPACK_BLOCK_NS = 1,      /* waits this long are all recorded, and shorter ones sampled */
  PROFPACK_MUTEX_FRACTION = 2 /* one contended unlock in this many is recorded */
} profpack_rate;

profpack_status profpack_get_rate(profpack_rate rate, uint64_t* value);
profpack_status profpack_set_rate(profpack_rate rate, uint64_t value);

/* On: heap every 4096 bytes, a block rate of 1 s, and every mutex event. Off: all 0. */
profpack_status profpack_set_profiling(int on);

/* Profiles in memory. */

/* The program's arguments, joined by NUL. */
profpack_status profpack_cmdline(profpack_buffer* result);

/* One of goroutine (or thread), block, mutex, heap, allocs and threadcreate: as gzipped pprof with
 * `debug` 0, and otherwise as Go's text. */
profpack_status profpack_lookup(const char* name, int debug, profpack_buffer* result);

/* Ends windows early; they still yield what they have. One request holds for every call that is
 * given the token, then or later. Free it after they have returned. */
typedef struct profpack_cancel profpack_cancel;

profpack_cancel* profpack_cancel_new(void); /* NULL without memory */
void profpack_cancel_request(profpack_cancel* cancel);
void profpack_cancel_free(profpack_cancel* cancel);

/* Gzipped pprof, and a gzipped Perfetto trace. `cancel` may be NULL. A duration of 0 or less means
 * one second. */
profpack_status profpack_cpu_profile(const profpack_cancel* cancel, int64_t duration_ns,
                                     profpack_buffer* result);
profpack_status profpack_trace(const profpack_cancel* cancel, int64_t duration_ns,
                               profpack_buffer* result);

#define PROFPACK_BUNDLE_WITH_CHILDREN 1U /* descendants too */
#define PROFPACK_BUNDLE_WITH_ARGS 2U     /* the arguments, with secrets masked */
#define PROFPACK_BUNDLE_ANONYMIZE 4U     /* no host names, user names or home directories */

typedef struct profpack_bundle_options {
  size_t size;
  int64_t cpu_ns;   /* 0 or less leaves the profile out */
  int64_t trace_ns; /* likewise */
  uint64_t flags;
} profpack_bundle_options;

#define PROFPACK_BUNDLE_OPTIONS_INIT {sizeof(profpack_bundle_options), 0, 0, 0}

/* The whole bundle, as a plain tar. `cancel` and `options` may be NULL. */
profpack_status profpack_collect_all(const profpack_cancel* cancel,
                                     const profpack_bundle_options* options,
                                     profpack_buffer* result);

/* Profiles in files, and over HTTP. */

#define PROFPACK_BINARY 1U    /* writes at intervals and at the stop are pprof, not text */
#define PROFPACK_NO_TOKEN 2U  /* listen beyond loopback without a token */
#define PROFPACK_WITH_ARGS 4U /* the server may tell the program's arguments */

/* A text that is NULL or empty turns its part off. */
typedef struct profpack_options {
  size_t size;
  const char* pprof;       /* HOST:PORT to serve on; with no host, loopback */
  const char* cpu_profile; /* this and the next four are the prefixes of files */
  const char* heap_profile;
  const char* thread_create_profile;
  const char* block_profile;
  const char* mutex_profile;
  uint64_t block_profile_rate_ns; /* applies if `block_profile` or `pprof` is set */
  uint64_t mutex_profile_rate;    /* applies if `mutex_profile` or `pprof` is set */
  int64_t profile_interval_ns;    /* above 0: write at this interval */
  const char* token;              /* that the server requires of its clients */
  uint64_t flags;
} profpack_options;

#define PROFPACK_OPTIONS_INIT {sizeof(profpack_options), 0, 0, 0, 0, 0, 0, 200, 200, 0, 0, 0}

/* Moves profpack's flags from the arguments into `options`, whose texts then point into them. The
 * other arguments, and all from "--" on, stay in their order. A failure changes nothing. */
profpack_status profpack_options_from_flags(profpack_options* options, int* argc, char** argv);

typedef struct profpack_profiler profpack_profiler;

/* Copies the options, which may be NULL, and starts nothing. */
profpack_status profpack_profiler_new(const profpack_options* options,
                                      profpack_profiler** profiler);

/* Starts what the options name and is not running yet. */
profpack_status profpack_profiler_start(profpack_profiler* profiler);

/* Writes each profile that the options name as <prefix>-00000.pprof, the next time as -00001, and
 * so on. The CPU profile rolls over with no gap. One profile's failure does not cost the others. */
profpack_status profpack_profiler_write(profpack_profiler* profiler, int debug);

/* Where the server listens, as HOST:PORT. Empty if it has not been started. */
profpack_status profpack_profiler_http_address(profpack_profiler* profiler,
                                               profpack_buffer* result);

/* Starts one profile, also "cpu" or "trace", for the stop to write to `file`. `rate` applies to
 * block and mutex, where 0 keeps a rate that is on. */
profpack_status profpack_profiler_record(profpack_profiler* profiler, const char* name,
                                         const char* file, uint64_t rate);

/* Writes all that was started or recorded, closes the server, and sets the block and mutex rates
 * to 0. It also reports a write at an interval or on a signal that failed. */
profpack_status profpack_profiler_stop(profpack_profiler* profiler);

/* On that signal a thread of the library stops the profiler and, if asked, exits with status 1. */
profpack_status profpack_profiler_stop_on_signal(profpack_profiler* profiler, int signal,
                                                 int then_exit);

/* Stops it first. A failure of that goes to standard error. */
void profpack_profiler_free(profpack_profiler* profiler);

/* NOLINTEND(modernize-use-using,performance-enum-size) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* PROFPACK_C_API_H_ */
