name: ownership-alerts
description: Tell the owners, the one who left among them, and keep an audit record.
when: [owner.added, owner.removed]
use: production
do:
  - slack: {to: [owners, "#data-governance"]}
  - webhook: {via: audit}

tests:
  - name: the owner who left is told too
    given:
      before: {owners: [ann, bo]}
      after: {owners: [bo]}
    expect:
      - slack: {to: bo}
      - slack: {to: ann, text: "*ann*removed*"}
      - slack: {to: "#data-governance"}
      - webhook: {via: audit}
  - name: development tables are left alone
    given:
      entity: {env: DEV}
      before: {owners: [ann]}
      after: {owners: []}
    expect: nothing
  - name: scratch tables are left alone
    given:
      entity: db.tmp_load
      after: {owners: [ann]}
    expect: nothing
