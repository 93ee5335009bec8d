// agent/findings: the rules that conclude what is wrong. This is what all of them share.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/bundle/contents.h"
#include "agent/report/call_site.h"
#include "agent/report/facts.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {

Stacks::Function function_of(const SourceFrame& frame);

// "name (file.cc:12)", or only the name. The site is the first that is not plumbing.
StackLines lines_of(std::span<const SourceFrame> frames);

manifest::Finding& add_finding(manifest::Manifest& manifest, std::string_view kind,
                               Severity severity, std::string_view text);
manifest::Finding::Evidence& add_evidence(manifest::Finding& finding, std::string_view text,
                                          const StackLines& stack = {});

// Runs optional analysis. If it throws, the bundle gets a note instead of being lost.
void survive(manifest::Manifest& manifest, std::string_view what,
             const std::function<void()>& work);

// The most serious first.
void sort_findings(manifest::Manifest& manifest);

// The findings that need only profiles, so that any bundle can have them. Replaces earlier ones of
// these kinds, and sorts all. A profile that cannot be read gives none.
void add_profile_findings(Contents& contents);

// One of those: the program that has most of a tree's CPU time.
void find_hot_program(Contents& contents);

// What stands out in the bundle's history. A sum of histories has no times, so a capture draws
// these.
void find_recent_spikes(Contents& contents);

bool is_profile_finding(std::string_view kind);

// Whether the target's own figures contradict that profile, which then gives no finding.
bool is_contradicted(const manifest::Manifest& manifest, std::string_view profile);

}  // namespace profpack
