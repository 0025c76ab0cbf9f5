# These make sense on any catalogue. They have no `do`, so they only keep findings and a score: they send and write nothing.
# `mcl-actions scan --dry-run` shows how yours does. Give one a `do` when you want its owners told.
name: has-an-owner
description: Every table and dashboard has an owner.
severity: critical
where: {type: [dataset, dashboard]}
use: production
must: {owners: {exists: true}}
tests:
  - {given: {after: {description: Orders}}, finding: open}
---
name: owner-is-active
description: Of its owners, at least one exists and has not left.
where: {type: [dataset, dashboard], owners: {exists: true}}
use: production
must: {owners: {must: {active: true}, at_least: 1}}
tests:
  - given:
      after: {owners: [ann]}
      lookups: {"urn:li:corpuser:ann": {active: false}}
    finding: open
---
name: is-described
description: Every table and dashboard has a description.
where: {type: [dataset, dashboard]}
use: production
must: {description: {exists: true}}
tests:
  - {given: {after: {owners: [ann]}}, finding: open}
---
name: columns-are-described
description: At least 80% of a table's columns have a description.
severity: minor
where: {type: dataset, columns: {exists: true}}
use: production
must: {columns: {must: {description: {exists: true}}, at_least: 80%}}
tests:
  - {given: {after: {columns: [{name: id, description: The key}, total]}}, finding: open}
---
name: is-in-a-domain
description: Every table and dashboard is in a domain.
severity: minor
where: {type: [dataset, dashboard]}
use: production
must: {domain: {exists: true}}
tests:
  - {given: {after: {owners: [ann]}}, finding: open}
---
name: personal-data-is-labelled
description: A column whose name suggests personal data has a tag or a term.
severity: critical
where:
  type: dataset
  columns: {where: &personal {name: {word: [email, phone, ssn, passport, iban, date of birth]}}, at_least: 1}
use: production
must:
  columns: {where: *personal, must: [{tags: {exists: true}}, {terms: {exists: true}}]}
tests:
  - {given: {after: {columns: [id, work_email]}}, finding: open}
---
name: reads-nothing-deprecated
description: Nothing that is in use reads from a deprecated asset.
where: {type: [dataset, chart, dashboard], deprecated: false, upstream: {exists: true}}
use: production
must: {upstream: {must: {deprecated: false}}}
tests:
  - given:
      after: {upstreams: [db.old]}
      lookups: {"urn:li:dataset:(urn:li:dataPlatform:hive,db.old,PROD)": {deprecated: true}}
    finding: open
---
name: reads-only-production
description: A production table reads from no development or test table.
where: {type: dataset, upstream: {exists: true}}
use: production
must: {upstream: {where: {type: dataset}, must: {env: PROD}}}
tests:
  - given: {after: {upstreams: ["urn:li:dataset:(urn:li:dataPlatform:hive,db.draft,DEV)"]}}
    finding: open
---
name: is-fresh
description: A table whose source reports updates has had one in the last 30 days.
where: {type: dataset, deprecated: false, last_updated: {exists: true}}
use: production
must: {last_updated: {within: 30d}}
tests:
  - {given: {now: 2027-03-01, after: {last_updated: 2027-01-01}}, finding: open}
---
name: is-used
description: On a platform that reports usage, a table has been queried in the last 90 days.
severity: minor
where: {type: dataset, deprecated: false}
use: production
must: {last_queried: {within: 90d}}
tests:
  - {given: {now: 2027-06-01, after: {last_queried: 2027-01-01}}, finding: open}
