// The files of web/, which web/embed turns into these at build time.
#pragma once

#include <string_view>

namespace profpack {

struct WebAsset {
  std::string_view text;
  std::string_view sha256;  // in base64, as a Content-Security-Policy takes it
};

extern const WebAsset kReportScript;
extern const WebAsset kReportStyles;
extern const WebAsset kExplorerMarkup;

}  // namespace profpack
