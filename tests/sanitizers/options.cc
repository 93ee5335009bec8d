// Built into every sanitized program, since the sidecar and others run with no environment.
// NOLINTBEGIN(bugprone-reserved-identifier)

extern "C" {

extern const char* const kSanitizerLog;
const char* const kSanitizerLog = "log_path=" PROFPACK_SANITIZER_LOG;

const char* __asan_default_options() {
  return "log_path=" PROFPACK_SANITIZER_LOG ":detect_stack_use_after_return=1:handle_abort=1";
}

const char* __ubsan_default_options() {
  return "log_path=" PROFPACK_SANITIZER_LOG ":print_stacktrace=1";
}

const char* __tsan_default_options() { return kSanitizerLog; }
}

// NOLINTEND(bugprone-reserved-identifier)
