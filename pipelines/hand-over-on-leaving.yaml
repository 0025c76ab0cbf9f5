name: hand-over-on-leaving
description: When someone has left, their manager is asked to take over what they owned, and the stewards are told.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when: user.deactivated
wait: 3d  # An account that is only locked or paused is active again by then.
do:
  - replace_owner: {owner: "{{ entity.urn }}", with: "{{ entity.manager }}", target: assets}
    if: entity.manager.active
    approve: {by: "{{ entity.manager }}", expires: 14d}
  - slack:
      to: "#data-governance"
      text: >-
        {{ entity.urn | name }} has left.
        {% if entity.manager.active %}What they owned has gone to {{ entity.manager | name }}.
        {%- else %}They have no manager who could take over what they own.{% endif %}

tests:
  - name: the manager takes over
    given:
      entity: urn:li:corpuser:ann
      before: {active: true, manager: meg}
      after: {active: false, manager: meg}
      lookups:
        urn:li:corpuser:meg: {active: true}
        urn:li:dataset:(urn:li:dataPlatform:hive,db.orders,PROD): {owners: [ann]}
    expect:
      - replace_owner: {owner: ann, with: meg, entity: db.orders}
      - slack: {text: "ann has left. What they owned has gone to meg."}
  - name: without a manager nothing is left unowned
    given:
      entity: urn:li:corpuser:ann
      after: {removed: true}
      lookups:
        urn:li:dataset:(urn:li:dataPlatform:hive,db.orders,PROD): {owners: [ann]}
    expect:
      - slack: {text: "*no manager*"}
