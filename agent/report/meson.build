web_assets = custom_target(
  'web-assets',
  input: ['web/explorer.html', 'web/report.css', 'web/dom.js', 'web/units.js', 'web/profile.js',
          'web/call_tree.js', 'web/flame_graph.js', 'web/top_table.js', 'web/filters.js',
          'web/timeline.js', 'web/view.js', 'web/tabs.js', 'web/captions.js', 'web/explorer.js',
          'web/page.js'],
  output: 'web_assets.cc',
  command: [find_program('web/embed'), '@INPUT@'],
  capture: true,
)

agent_sources += files(
  'call_site.cc', 'changes.cc', 'code_kind.cc', 'diff_html.cc', 'facts.cc', 'function_names.cc',
  'graph_links.cc', 'html.cc', 'markup.cc', 'pack.cc', 'page_data.cc', 'screen.cc', 'sections.cc',
  'stacks.cc', 'summary.cc', 'timeline.cc', 'timeline_json.cc', 'top_rows.cc', 'wall_states.cc',
)
agent_sources += web_assets
agent_sources += files('alarms.cc', 'titles.cc')
