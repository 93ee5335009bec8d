// One profile, in any form: pprof's message, Go's text, and gperftools' text and binary.
#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/profile_parser.h"
#include "agent/report/stacks.h"
#include "canonical.h"

namespace profpack::fuzz {

FUZZ_TARGET(profile, input) {
  ProfileQuotas quotas{.bytes = {1 << 20, "1 MiB"}};
  pprof::Profile profile;
  try {
    profile = parse_profile(input, quotas).message;
  } catch (const Malformed& refusal) {
    MUST_HOLD(printable(refusal.what()) == refusal.what());
    return;
  } catch (const TooLarge&) {
    return;
  }
  manifest::Profile entry;
  finish_profile(profile, entry);
  check_is_canonical_and_named(profile);
  MUST_HOLD(entry.named() >= 0 && entry.named() <= 1);

  const Stacks stacks = stacks_of(profile);
  MUST_HOLD(top_functions(stacks, stacks.default_column).size() <= stacks.functions.size());
}

}  // namespace profpack::fuzz
