name: owned-and-described
description: Every production table has an active owner and a description. Remind weekly, and escalate after two weeks.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
where: {type: dataset}
use: production
must:
  owners: {must: {active: true}, at_least: 1}
  description: {exists: true}
wait: 1d
do:
  - add_tag: needs-attention
  - slack: {to: owners, fallback: "#data-governance"}
    every: 7d
  - slack: {to: [managers, domain_owners], fallback: "#data-governance"}
    after: 14d
on_close:
  - remove_tag: needs-attention

tests:
  - name: the owner is told and reminded, and then their manager is told
    given:
      after: {owners: [ann]}
      lookups:
        domain: finance
        urn:li:corpuser:ann: {manager: meg}
        urn:li:domain:finance: {owners: [fay]}
    finding: pending
    expect: nothing
    then:
      - wait: 1d
        finding: open
        expect:
          - add_tag: needs-attention
          - slack: {to: ann, text: "*It has no description*"}
      - wait: 7d
        expect:
          - slack: {to: ann, text: "*still needs attention*"}
      - wait: 7d
        expect: [slack: ann, slack: meg, slack: fay]
      - after: {description: One row for each order.}
        finding: closed
        expect: [slack: ann, slack: meg, slack: fay, remove_tag: needs-attention]
  - name: a table that nobody owns falls back
    given:
      after: {description: One row for each order.}
    then:
      - wait: 1d
        expect: [add_tag: needs-attention, slack: "#data-governance"]
  - name: someone who has left is no owner
    given:
      after: {owners: [ivo], description: One row for each order.}
      lookups:
        urn:li:corpuser:ivo: {removed: true}
    finding: pending
  - name: what is mended within the day troubles nobody
    given:
      before: {exists: false}
    then:
      - wait: 23h
        after: {owners: [ann], description: One row for each order.}
      - wait: 7d
        finding: none
        expect: nothing
