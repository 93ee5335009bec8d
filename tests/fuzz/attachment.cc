// A log or a configuration file, on its way into a bundle.
#include "agent/privacy/masking.h"
#include "agent/privacy/pseudonyms.h"
#include "collectors/base/text.h"
#include "fuzz_target.h"

namespace profpack::fuzz {

FUZZ_TARGET(attachment, input) {
  const std::string masked = masked_lines(input);
  for (const std::string_view part : words_of(masked, "\t\n")) MUST_HOLD(printable(part) == part);
  // No text before a secret keeps it from being seen.
  MUST_HOLD(masked_lines(std::string{input} + "\npassword=hunter2").ends_with("***\n"));

  Pseudonyms pseudonyms;
  const std::string text = masked + " 192.0.2.7";
  pseudonyms.add_addresses_in(text);
  MUST_HOLD(!pseudonyms.replace_in(text).ends_with("192.0.2.7"));
}

}  // namespace profpack::fuzz
