name: deprecation-notice
description: Tell the direct readers of a deprecated asset, and mark their datasets.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when: entity.deprecated
use: production
do:
  - slack:
      to: {downstream_owners: {hops: 1}}
      fallback: "#data-governance"
  - add_tag:
      tag: reads-deprecated
      target: {downstream: {hops: 1, where: {type: dataset}}}

tests:
  - name: a reader is told and tagged
    given:
      after: {deprecated: true}
      lookups:
        downstream: [mart.revenue]
        urn:li:dataset:(urn:li:dataPlatform:hive,mart.revenue,PROD): {owners: [bo]}
    expect:
      - slack: {to: bo}
      - add_tag: {tag: reads-deprecated, entity: mart.revenue}
