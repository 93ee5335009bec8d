// A server may write what each process is doing over its arguments, where ps shows it.
#pragma once

#include <string>

#include "proto/manifest.pb.h"

namespace profpack {

// Such as "postgres: shop orders [local] UPDATE waiting". Without a title, or without the
// arguments, it is the process's name.
std::string title_of(const manifest::Process& process);

// "nginx: worker process x8, logger": all but the root, or in a merged bundle all.
std::string other_processes_text(const manifest::Manifest& manifest);

}  // namespace profpack
