name: propagate-sensitivity
description: What is made from confidential data is confidential, for as long as its source is.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when:
  change: [tag.added, tag.removed]
  tag: urn:li:tag:confidential    # a full URN needs no look-up
do:
  - propagate: {hops: 3, where: {type: dataset}}

tests:
  - name: tables downstream get the tag, and dashboards do not
    given:
      before: {tags: []}
      after: {tags: [confidential]}
      lookups:
        downstream: [mart.revenue, "urn:li:dashboard:(looker,sales)"]
    expect:
      - propagate: {tag: confidential, entity: mart.revenue}
  - name: other tags stay where they are
    given:
      after: {tags: [gold]}
      lookups: {downstream: [mart.revenue]}
    expect: nothing
