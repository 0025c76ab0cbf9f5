name: production
description: Leaves out other environments, and scratch and dated tables.
unless:
  - env: {exists: true, not: PROD}    # dashboards and terms have no env
  - name: ["tmp_*", "*.tmp_*", "*_20??????"]
