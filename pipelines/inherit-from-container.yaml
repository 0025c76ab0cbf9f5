name: inherit-from-container
description: Give a new table its container's owners and domain, unless it has its own by then.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when: entity.created
where: {type: dataset}
wait: 10m  # An ingestion run says where a table lies some time after it creates it.
use: production
do:
  - add_owner: "{{ entity.container.owners }}"
    if: not entity.owners
  - set_domain: "{{ entity.container.domain }}"
    if: not entity.domain

tests:
  - name: it takes both
    given:
      before: {exists: false}
      lookups:
        container: sales
        urn:li:container:sales: {owners: [ann, bo], domain: finance}
    expect:
      - add_owner: ann
      - add_owner: bo
      - set_domain: finance
  - name: it keeps its own owner
    given:
      before: {exists: false}
      lookups:
        container: sales
        owners: [cy]
        urn:li:container:sales: {owners: [ann], domain: finance}
    expect:
      - set_domain: finance
