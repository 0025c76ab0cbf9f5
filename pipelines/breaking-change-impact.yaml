name: breaking-change-impact
description: Warn whoever owns something downstream when a column is dropped or its type breaks.
when:
  change: [column.removed, column.type_changed]
  breaking: true
use: production
do:
  - slack:
      to: [downstream_owners, "#data-changes"]

tests:
  - name: the owners of a table and of the dashboard behind it are warned
    given:
      before: {columns: [id, discount]}
      after: {columns: [id]}
      lookups:
        downstream: [mart.revenue]
        urn:li:dataset:(urn:li:dataPlatform:hive,mart.revenue,PROD):
          owners: [bo]
          downstream: ["urn:li:dashboard:(looker,sales)"]
        urn:li:dashboard:(looker,sales):
          owners: [cy]
    expect:
      - slack: {to: bo, text: "*discount*mart.revenue*"}
      - slack: {to: cy, text: "*discount*sales*"}
      - slack: {to: "#data-changes"}
  - name: a wider type breaks nothing
    given:
      before: {columns: [{name: id, type: int}]}
      after: {columns: [{name: id, type: bigint}]}
    expect: nothing
