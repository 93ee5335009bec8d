#include "agent/report/page.h"

#include <fmt/format.h>

#include "agent/report/web_assets.h"

namespace profpack {

std::string page_html(const Page& page) {
  const Markup head{
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{} &middot; profpack</title>
)",
      kReportScript.sha256, kReportStyles.sha256, page.title};
  const Markup top{
      R"(<div class="top"><span class="mark">profpack</span><nav id="links" aria-label="Sections"></nav>
<button id="theme" class="scripted" type="button">Theme</button></div>
<main>
<header><div><h1>{}</h1><p>{}</p></div>{}</header>
<div class="overview">{}</div>
)",
      page.title, page.subtitle, page.vitals, page.above};
  return fmt::format(R"({}<style>{}</style>
{}{}{}
</main>
<script id="data" type="application/json">{}</script>
<script type="module">{}</script>
</html>
)",
                     head.html(), kReportStyles.text, top.html(),
                     page.profiles.empty() ? "" : kExplorerMarkup.text, page.below.html(),
                     page_data(page.profiles), kReportScript.text);
}

}  // namespace profpack
