site_name: tapewatch
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host.
validation:  # In strict mode, each of these fails the build.
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /reference/api/
nav:
  - index.md
  - Guides: [guides/slow.md, guides/alerts.md, guides/ci.md, guides/nan.md, guides/train.md, guides/port.md]
  - Watching: [jobs.md, reports.md, adapters.md, progress.md, monitoring.md]
  - Scraping: [exporting.md, dashboards.md, runbook.md]
  - Asserting: [testing.md, faults.md]
  - The runtime:
      [runtime.md, functions.md, data.md, storage.md, formats.md, distributed.md, cpu.md, xla.md, tensorflow.md]
  - Reference:
      - reference/commands.md
      - reference/api/index.md
      - reference/metrics.md
      - reference/alerts.md
      - reference/drills.md
  - The project: [performance.md, limits.md, architecture.md]
