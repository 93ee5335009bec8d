// What all findings share: their order, and their way of showing stacks and threads.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/bundle/sentence.h"
#include "agent/report/call_site.h"
#include "agent/report/facts.h"
#include "collectors/symbols/module_symbols.h"
#include "proto/manifest.pb.h"

namespace profpack {

// One line a frame, leaf first.
using StackLines = std::vector<std::string>;

// "name (file.cc:12)", or only the name.
StackLines lines_of(std::span<const SourceFrame> frames);

manifest::Finding& add_finding(manifest::Manifest& manifest, std::string_view kind,
                               Severity severity, std::string_view text);
manifest::Finding::Evidence& add_evidence(manifest::Finding& finding, std::string_view text,
                                          std::span<const std::string> stack = {});

// Nothing that is only concluded from a capture may cost its bundle: a failure becomes a note.
void survive(manifest::Manifest& manifest, std::string_view what,
             const std::function<void()>& work);

// The most serious first.
void sort_findings(manifest::Manifest& manifest);

}  // namespace profpack
