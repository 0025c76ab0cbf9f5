name: weekly-schema-digest
description: One message a week for each domain, with the schema changes in it.
when: {change: column.*, initial: false}
use: production
digest: {every: 1w, at: "Monday 09:00", timezone: Europe/Berlin, by: domain}
do:
  - slack:
      to:
        by: domain
        map: {Finance: "#finance-data"}
        else: "#data-governance"

tests:
  - name: a domain is known by its display name
    given:
      before: {columns: [id]}
      after: {columns: [id, region]}
      lookups:
        domain: urn:li:domain:7c1f
        urn:li:domain:7c1f: {display_name: Finance}
    expect:
      - slack: {to: "#finance-data", text: "*region*"}
  - name: a new table's first schema is no news
    given:
      after: {columns: [id]}
    expect: nothing
