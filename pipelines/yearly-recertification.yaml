# `certified_on` is a structured property of type date, which an owner sets after each review.
name: yearly-recertification
description: A certified table is reviewed every year, and is marked as lapsed if that is a month overdue.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
where: {type: dataset, tags: certified}
must:
  properties.certified_on: {within: 365d}
do:
  - slack:
      to: owners
      fallback: "#data-governance"
      text: "Please review <{{ entity.url }}|{{ entity.name }}>, and then set `certified_on` to today."
    every: 14d
  - add_tag: certification-lapsed
    after: 30d
on_close:
  - remove_tag: certification-lapsed

tests:
  - name: a year passes, and then a month
    given:
      now: 2026-03-01
      after: {tags: [certified], owners: [ann], properties: {certified_on: [2026-03-01]}}
    then:
      - wait: 364d
        finding: none
      - wait: 2d
        finding: open
        expect:
          - slack: {to: ann, text: "Please review*"}
      - wait: 30d
        expect: [slack: ann, slack: ann, add_tag: certification-lapsed]
      - after: {properties: {certified_on: [2027-04-01]}}
        finding: closed
        expect: [slack: ann, remove_tag: certification-lapsed]
  - name: a table that was never reviewed is due at once
    given:
      after: {tags: [certified]}
    finding: open
    expect: [slack: "#data-governance"]
