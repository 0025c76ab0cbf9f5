name: unowned-after-a-day
description: Flag a dataset that still has no owner a day after it appeared or lost its last one.
when:
  - entity.created
  - {change: owner.removed, owners_left: 0}
wait: 1d
where:
  type: dataset
  owners: {exists: false}
use: production
do:
  - add_tag: needs-owner
  - slack:
      to: "#data-governance"
      text: "<{{ entity.url }}|{{ entity.name }}> has had no owner for a day."

tests:
  - name: nobody took it
    given:
      before: {exists: false}
    expect:
      - add_tag: needs-owner
      - slack: {text: "*db.orders*has had no owner*"}
  - name: somebody took it in time
    given:
      before: {owners: [ann]}
      after: {owners: []}
      lookups: {owners: [bo]}
    expect: nothing
